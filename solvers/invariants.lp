% What must hold of the degrees, levels, scales and secret types of a program.
%
% This file reads the schema, secretness, region flow, roles and what the backend's kernels and bootstraps use, and
% nothing of the placement model. Each value gets one degree, one level and one scale, those of the first trip; every
% edge, back edges included, is then tested against them.
% The program is stratified, so grounding alone decides it. Its own input is:
%
%   max_degree(N).  mixed_degree.  ordered_subtraction.    the target
%   promised(Op, Index, Level, Degree).                    an annotation on an operand of a return or a call
%   declared_scale(Value, Scale).                          an assigned scale; one too large for us has a negative name
%
% A row of violation(Code, Op, Value, Other, Found, Expected) says that at Op, Value has Found where Expected is
% needed, perhaps because Other has it.

#show violation/6.
#show unmodeled(Op) : unmodeled_op(Op).
#show at_stake : meaning_at_stake.
#show secretless : not secret(_).

edge(Op, Source, Target) :- forwards(Op, Index, Target), secret(Target), operand(Op, Index, Source).
back(Op, Source, Target) :- back_edge(Op, Index, Target), secret(Target), operand(Op, Index, Source).
forward(Op, Source, Target) :- edge(Op, Source, Target), not back(Op, Source, Target).

parameter(Value) :- function_return(Body, _), argument(Body, _, Value), secret(Value).
entry(Value) :- parameter(Value), not edge(_, _, Value).
crosses_call(Value) :- parameter(Value).
crosses_call(Value) :- called_body(Call, _), result(Call, _, Value).

% A counted loop hands its results what it hands its body, so one test serves both.
loop_result(Value) :- region_kind(Loop, "for"), result(Loop, _, Value).


%%% Degrees

linear_role("add"; "sub"; "negate"; "add_plain"; "mul_plain").
linear_role("modreduce"; "level_reduce"; "level_reduce_min"; "adjust_scale").
binary_role("add"; "sub"; "mul").
tolerant(Role) :- accepts_quadratic(Role), linear_role(Role).
tolerant("mul") :- accepts_quadratic("mul").

binary(Op, Role, A, B, Value) :-
    binary_role(Role), ciphertext_op(Op, Role), operand(Op, 0, A), operand(Op, 1, B), result(Op, 0, Value).

% Where a rule is broken, the result takes the degree that it would have after the repair, and is marked as doubtful.
% So every degree here is a lower bound, and what follows from a fault is not reported as another.
form("sum", "mul").
form("max", Role) :- binary_role(Role), linear_role(Role), mixed_degree.
form("min", Role) :- binary_role(Role), linear_role(Role), not mixed_degree.

% combines(Value, Form, A, B): the degree of Value is the sum, the maximum or the minimum of those of A and B.
combines(Value, Form, A, B) :- form(Form, Role), tolerant(Role), binary(_, Role, A, B, Value).
combines(Value, "min", A, A) :-
    tolerant(Role), not binary_role(Role), ciphertext_op(Op, Role), operand(Op, _, A), secret(A), result(Op, 0, Value).
combines(Value, "min", A, B) :- joined(Value), forward(_, A, Value), forward(_, B, Value), A < B.
combines(Value, "min", A, A) :- joined(Value), forward(_, A, Value), not merges(Value).
merges(Value) :- joined(Value), forward(_, A, Value), forward(_, B, Value), A < B.

% Functions keep their signatures, a public value is encrypted at degree 1, and a secret choice multiplies.
linear_receiver(Value, "call") :- crosses_call(Value), edge(_, _, Value).
linear_receiver(Value, "public") :- edge(_, Source, Value), not secret(Source), not crosses_call(Value).
linear_receiver(Value, "selection") :- secret_control(Op), region_receiver(Op, _, _, Value).
joined(Value) :- forward(_, _, Value), not linear_receiver(Value, _).

fixed(Value, 2) :- binary(_, "mul", _, _, Value), not tolerant("mul").
fixed(Value, Degree) :- entry(Value), declared_degree(Value, Degree), Degree > 1.
computed(Value) :- combines(Value, _, _, _).
computed(Value) :- fixed(Value, _).
fresh(Value) :- secret(Value), not computed(Value).

degree(Value, 1) :- fresh(Value).
degree(Value, Degree) :- fixed(Value, Degree).
degree(Value, (X + Y - |X - Y|) / 2) :- combines(Value, "min", A, B), degree(A, X), degree(B, Y).
degree(Value, (X + Y + |X - Y|) / 2) :- combines(Value, "max", A, B), degree(A, X), degree(B, Y).
degree(Value, (X + Y + Cap - |X + Y - Cap|) / 2) :-
    combines(Value, "sum", A, B), degree(A, X), degree(B, Y), max_degree(Cap).
high(Value, Degree) :- degree(Value, Degree), Degree > 1.

% Every backend decrypts at any degree, and what an unmodeled op needs is not known.
takes_any_degree("relinearize"; "reveal"; "opaque").
strict(Role) :- ciphertext_op(_, Role), not tolerant(Role), not takes_any_degree(Role).
refused(Op, Value, Degree) :- strict(Role), ciphertext_op(Op, Role), operand(Op, _, Value), high(Value, Degree).
uneven(Op, A, B, X, Y) :- form("min", Role), tolerant(Role), binary(Op, Role, A, B, _), high(A, X), degree(B, Y), X > Y.
uneven(Op, B, A, Y, X) :- form("min", Role), tolerant(Role), binary(Op, Role, A, B, _), high(B, Y), degree(A, X), Y > X.
overflows(Op, Value, X + Y) :-
    tolerant("mul"), binary(Op, "mul", A, B, Value), degree(A, X), degree(B, Y), max_degree(Cap), X + Y > Cap.

doubtful(Value) :- refused(Op, _, _), result(Op, _, Value).
doubtful(Value) :- uneven(Op, _, _, _, _), result(Op, _, Value).
doubtful(Value) :- overflows(_, Value, _).
doubtful(Value) :- forward(_, Source, Value), high(Source, X), degree(Value, Y), X > Y.
doubtful(Value) :- opaque_op(Op), result(Op, _, Value).
doubtful(Value) :- opaque_block(Block), argument(Block, _, Value).
doubtful(Value) :- doubtful(A), combines(Value, _, A, _).
doubtful(Value) :- doubtful(B), combines(Value, _, _, B).

violation("nonlinear_operand", Op, Value, Value, Degree, 1) :- refused(Op, Value, Degree).
violation("nonlinear_result", Op, Value, Value, Degree, 1) :-
    function_return(_, Op), operand(Op, _, Value), high(Value, Degree).
violation("nonlinear_condition", Op, Value, Value, Degree, 1) :- controls(Value, Op), high(Value, Degree).
violation("nonlinear_argument", Op, Value, Target, Degree, 1) :-
    parameter(Target), edge(Op, Value, Target), high(Value, Degree).
violation("nonlinear_selection", Op, Value, Target, Degree, 1) :-
    linear_receiver(Target, "selection"), edge(Op, Value, Target), high(Value, Degree), not loop_result(Target).
violation("unequal_degrees", Op, A, B, X, Y) :- uneven(Op, A, B, X, Y), not doubtful(B).
violation("unordered_subtraction", Op, B, A, Y, X) :-
    ordered_subtraction, mixed_degree, tolerant("sub"), binary(Op, "sub", A, B, _), high(B, Y), degree(A, X), Y > X,
    not doubtful(A).
violation("degree_cap", Op, Value, Value, Degree, Cap) :- overflows(Op, Value, Degree), max_degree(Cap).
violation("degree_cap", Op, Value, Value, Degree, Cap) :-
    entry(Value), high(Value, Degree), max_degree(Cap), Degree > Cap, argument(Body, _, Value), region(Op, _, Body).
violation("needless_relinearization", Op, Value, Value, 1, 2) :-
    ciphertext_op(Op, "relinearize"), operand(Op, 0, Value), not high(Value, _), not doubtful(Value).
violation("public_relinearization", Op, Value, Value, 0, 2) :-
    idle_management(Op, "relinearize"), operand(Op, 0, Value).

degree_edge(Op, Source, Target) :-
    edge(Op, Source, Target), not crosses_call(Target), not loop_result(Target),
    not linear_receiver(Target, "selection").
violation("edge_degree", Op, Source, Target, X, Y) :-
    degree_edge(Op, Source, Target), high(Source, X), degree(Target, Y), X > Y, not masked(Op, Target).
violation("edge_degree", Op, Source, Target, X, Y) :-
    degree_edge(Op, Source, Target), degree(Source, X), high(Target, Y), X < Y, not doubtful(Source).
% The degree that a receiver is held to means little if it was taken from a doubtful source.
masked(Op, Target) :- back(Op, _, Target), forward(_, Source, Target), doubtful(Source).
masked(Op, Target) :-
    merges(Target), forward(Op, _, Target), forward(Other, Source, Target), Other != Op, doubtful(Source).

misdeclared(Value, Degree, Declared) :-
    declared_degree(Value, Declared), degree(Value, Degree), Degree != Declared, not doubtful(Value).
inherits_mistake(Value) :- misdeclared(A, _, _), combines(Value, _, A, _).
inherits_mistake(Value) :- misdeclared(B, _, _), combines(Value, _, _, B).
violation("degree_annotation", Op, Value, Value, Degree, Declared) :-
    misdeclared(Value, Degree, Declared), not inherits_mistake(Value), definer(Value, Op).
violation("degree_annotation", Op, Value, Value, 1, Declared) :-
    promised(Op, Index, _, Declared), Declared != 1, operand(Op, Index, Value), degree(Value, 1), not doubtful(Value).

definer(Value, Op) :- misdeclared(Value, _, _), result(Op, _, Value).
definer(Value, Op) :- argument(Block, _, Value), region(Op, _, Block).


%%% Levels

% With no annotation, levels count down from 0 for a fresh ciphertext, and only their differences matter.
absolute :- declared_level(_, _).
leveled :- absolute.
leveled :- ciphertext_op(_, ("modreduce"; "level_reduce"; "level_reduce_min")).

#program levels.

% What these ops give is not at the level of their operands. Unless a rule below tells, only an annotation does.
unrelated("bootstrap"; "level_reduce_min"; "kernel"; "cleartext"; "memory"; "opaque").
drop(Op, 1) :- ciphertext_op(Op, "modreduce").
drop(Op, Count) :- ciphertext_op(Op, "level_reduce"), integer_property(Op, "levelToDrop", Count).
drop(Op, 1) :- ciphertext_op(Op, "level_reduce"), not integer_property(Op, "levelToDrop", _).
drop(Op, Count) :- backend_kernel_levels(Op, Count).

% step(Op, Source, Value, Count): Value is Count levels below Source.
step(Op, Source, Value, Count) :- drop(Op, Count), operand(Op, 0, Source), result(Op, 0, Value).
step(Op, Source, Value, 0) :-
    leveled, ciphertext_op(Op, Role), not unrelated(Role), not drop(Op, _), operand(Op, _, Source), secret(Source),
    result(Op, _, Value), secret(Value).
step(Op, Source, Value, 0) :-
    op(Op, "arith.select", _), ciphertext_op(Op, "cleartext"), operand(Op, 0, Test), not secret(Test),
    operand(Op, _, Source), secret(Source), result(Op, 0, Value).
step(Op, Source, Value, 0) :- leveled, forward(Op, Source, Value), secret(Source).

top(0) :- not absolute.
top(Top) :- absolute, Top = #max { Level : declared_level(Value, Level), secret(Value) }.

% A function that no other calls is entered from outside, even if it calls itself.
part_of(Body, Body) :- not absolute, called_body(_, Body).
part_of(Inner, Body) :- part_of(Outer, Body), nested_block(Outer, Inner).
called_elsewhere(Body) :- called_body(Call, Body), op(Call, _, Block), not part_of(Block, Body).
origin(Value, 0) :- not absolute, parameter(Value), argument(Body, _, Value), not called_elsewhere(Body).
origin(Value, Top - Used) :- top(Top), bootstrap_levels(Used), ciphertext_op(Op, "bootstrap"), result(Op, 0, Value).
origin(Value, 0) :- absolute, ciphertext_op(Op, "level_reduce_min"), result(Op, 0, Value).
origin(Value, Level) :- parameter(Value), declared_level(Value, Level).

% A value that is not anchored, such as a sum that starts from a public zero, takes whatever level suits it.
anchored(Value) :- origin(Value, _).
anchored(Value) :- declared_level(Value, _), secret(Value).
anchored(Value) :- anchored(Source), step(_, Source, Value, _).

% Each value follows one source: of those of the best rank, the first in the text. Steps have the even ranks.
candidate(Value, (0, Op, Source, Count)) :- step(Op, Source, Value, Count), anchored(Source), not origin(Value, _).
candidate(Value, (1, Op, Source, 0)) :- back(Op, Source, Value), anchored(Source), not anchored(Value).
candidate(Value, (2, Op, Source, Count)) :- step(Op, Source, Value, Count), not anchored(Value).
candidate(Value, (3, Op, Source, 0)) :- leveled, back(Op, Source, Value), secret(Source), not anchored(Value).
best(Value, Best) :- has_candidate(Value), Best = #min { Choice : candidate(Value, Choice) }.
has_candidate(Value) :- candidate(Value, _).
follows(Value, Source, Count) :- best(Value, (_, _, Source, Count)).

start(Value, Level) :- origin(Value, Level).
start(Value, Level) :- declared_level(Value, Level), secret(Value), not origin(Value, _), not has_candidate(Value).
level(Value, Level) :- start(Value, Level).
level(Value, Level - Count) :- level(Source, Level), follows(Value, Source, Count).
open_level :- step(_, Source, _, _), not level(Source, _).
#show open_level/0.

% An index or an empty tensor holds no plaintext, so the level that `mgmt.init` gives it means nothing.
hollow(Value) :- op(Op, "tensor.empty", _), result(Op, 0, Value).
hollow(Value) :- hollow(Source), operand(Op, 0, Source), op(Op, "mgmt.init", _), result(Op, 0, Value).
hollow(Value) :- hollow(Source), flows(Source, Value).
plaintext(Value, Level) :- declared_level(Value, Level), not secret(Value), not hollow(Value).
encodes(Op, Plain, Value) :-
    plaintext(Plain, _), operand(Op, _, Plain), ciphertext_op(Op, ("add_plain"; "mul_plain")), result(Op, 0, Value).
encodes(Op, Plain, Value) :- plaintext(Plain, _), edge(Op, Plain, Value), not loop_result(Value).

apart(Op, Source, Value, X, Y) :- step(Op, Source, Value, 0), level(Source, X), level(Value, Y), X != Y.
apart(Op, Source, Value, X, Y) :- back(Op, Source, Value), level(Source, X), level(Value, Y), X != Y.
misencoded(Op, Plain, Value, X, Y) :- encodes(Op, Plain, Value), plaintext(Plain, X), level(Value, Y), X != Y.
offset(Value, Declared - Level) :- declared_level(Value, Declared), level(Value, Level), Declared != Level.
exhausted(Value, Level) :- absolute, level(Value, Level), Level < 0.
definer(Value, Op) :- offset(Value, _), result(Op, _, Value).
definer(Value, Op) :- exhausted(Value, _), result(Op, _, Value).

% Doubt stays within one trip and one call, so that it never comes round to hide its own cause.
within(Source, Value) :- best(Value, (Rank, _, Source, _)), Rank \ 2 = 0, not crosses_call(Value).
shaken(Value) :- apart(Op, Source, Value, _, _), not back(Op, Source, Value), not crosses_call(Value).
shaken(Value) :- misencoded(Op, Plain, Value, _, _), not back(Op, Plain, Value), offset(Value, _).
shaken(Value) :- shaken(Source), within(Source, Value).
unsure(Value) :- shaken(Value).
unsure(Value) :- offset(Value, _).
led_astray(Value) :- unsure(Source), within(Source, Value).

violation("unequal_levels", Op, Source, First, X, Y) :-
    apart(Op, Source, Value, X, Y), ciphertext_op(Op, _), follows(Value, First, _), not unsure(Source),
    not led_astray(Value).
violation("edge_level", Op, Source, Value, X, Y) :-
    apart(Op, Source, Value, X, Y), edge(Op, Source, Value), not loop_result(Value), not unsure(Source),
    not led_astray(Value).
violation("plaintext_level", Op, Plain, Value, X, Y) :- misencoded(Op, Plain, Value, X, Y), not led_astray(Value).
runs_out(Op, Value, Level) :-
    exhausted(Value, Level), not shaken(Value), not already_exhausted(Value), definer(Value, Op).
already_exhausted(Value) :- exhausted(Source, _), follows(Value, Source, _).
already_exhausted(Value) :- overdrawn(Source), follows(Value, Source, _).
violation("level_below_zero", Op, Value, Value, Level, 0) :-
    runs_out(Op, Value, Level), not backend_kernel_levels(Op, _), not ciphertext_op(Op, "bootstrap").
violation("bootstrap_level", Op, Value, Value, Top, Used) :-
    runs_out(Op, Value, _), ciphertext_op(Op, "bootstrap"), top(Top), bootstrap_levels(Used).
violation("kernel_level", Op, Source, Source, Level + Count, Count) :-
    runs_out(Op, Value, Level), backend_kernel_levels(Op, Count), follows(Value, Source, _).
violation("level_annotation", Op, Value, Value, Level, Level + Offset) :-
    offset(Value, Offset), level(Value, Level), Level >= 0, not shaken(Value), not inherits_offset(Value),
    definer(Value, Op).
inherits_offset(Value) :- offset(Value, Offset), within(Source, Value), offset(Source, Offset).
violation("level_annotation", Op, Value, Value, Level, Declared) :-
    promised(Op, Index, Declared, _), operand(Op, Index, Value), level(Value, Level), Level != Declared,
    not unsure(Value).
violation("level_gain", Op, Value, Source, X, Y) :-
    ciphertext_op(Op, ("kernel"; "cleartext")), operand(Op, _, Source), result(Op, _, Value), level(Value, X),
    level(Source, Y), X > Y, Y >= 0, not unsure(Source), not step(Op, _, _, _).

% Even where levels are relative, nothing lies below what `level_reduce_min` gives.
lowest(Value) :- not absolute, ciphertext_op(Op, "level_reduce_min"), result(Op, 0, Value).
lowest(Value) :- lowest(Source), step(_, Source, Value, 0).
violation("level_below_minimum", Op, Source, Source, 0, 0) :-
    lowest(Source), step(Op, Source, _, Count), Count > 0, not overdrawn(Source).
% A bootstrap ends above it. No relative level is above 0, so 1 stands for the lowest.
refreshed(Value) :- not absolute, ciphertext_op(Op, "bootstrap"), result(Op, 0, Value).
refreshed(Value) :- refreshed(Source), step(_, Source, Value, 0), not lowest(Value).
violation("unequal_levels", Op, Low, High, 1, Level) :-
    lowest(Low), step(Op, Low, Value, 0), ciphertext_op(Op, _), step(Op, High, Value, 0), refreshed(High),
    level(High, Level).

% A product needs a prime to divide out. BFV has no rescale, and OpenFHE switches BGV moduli by itself.
rescales :- scheme("ckks").
rescales :- scheme("bgv"), not backend("openfhe").
product(Op, Value) :- rescales, ciphertext_op(Op, ("mul"; "mul_plain")), result(Op, 0, Value).
bottom(Value) :- absolute, level(Value, 0), not shaken(Value).
bottom(Value) :- lowest(Value).
overdrawn(Value) :- product(_, Value), bottom(Value).
overdrawn(Value) :- overdrawn(Source), follows(Value, Source, 0), within(Source, Value).
violation("product_level", Op, Source, Source, 0, 1) :-
    product(Op, Value), bottom(Value), follows(Value, Source, _), not overdrawn(Source).

#show schemeless : not scheme(_).

% Levels are not followed through memory.
#show loaded(Op) : ciphertext_op(Op, "memory"), result(Op, _, _).


%%% Scales

#program scales.

% keeps(Op, Source, Value): Value has the scale of Source. A linear transform rescales only the product that it makes.
sets_scale(Op) :- ciphertext_op(Op, ("mul"; "mul_plain"; "adjust_scale"; "modreduce")).
series(Op) :- ciphertext_op(Op, "kernel"), op(Op, "kernel.eval_chebyshev", _).
keeps(Op, Source, Value) :- step(Op, Source, Value, _), not sets_scale(Op), not series(Op).
keeps(Op, Source, Value) :- ciphertext_op(Op, "level_reduce_min"), operand(Op, 0, Source), result(Op, 0, Value).

% Once scales are assigned, nothing mends them. Those that depend on the primes are believed.
assigned :- declared_scale(_, _).
heir_of(Source, Value) :- assigned, follows(Value, Source, _), keeps(_, Source, Value), not origin(Value, _).
heir_of(Source, Value) :- assigned, keeps(Op, Source, Value), ciphertext_op(Op, "level_reduce_min").
factors(Op, A, B, Value) :- assigned, scheme("ckks"), product(Op, Value), operand(Op, 0, A), operand(Op, 1, B).
scale(Value, Scale) :- declared_scale(Value, Scale).
scale(Value, Scale) :- scale(Source, Scale), heir_of(Source, Value), not declared_scale(Value, _).
scale(Value, Scale) :- product_of_scales(Value, Scale), not declared_scale(Value, _).
product_of_scales(Value, X + Y) :- factors(_, A, B, Value), scale(A, X), scale(B, Y), X > 0, Y > 0, X + Y < 2 ** 20.

unmatched(Op, Source, First, Value, X, Y) :-
    heir_of(First, Value), keeps(Op, Source, Value), ciphertext_op(Op, _), scale(Source, X), scale(First, Y), X != Y.
unmatched(Op, Plain, First, Value, X, Y) :-
    heir_of(First, Value), encodes(Op, Plain, Value), ciphertext_op(Op, "add_plain"), scale(Plain, X),
    scale(First, Y), X != Y.
violation("unequal_scales", Op, Source, First, X, Y) :- unmatched(Op, Source, First, _, X, Y).
violation("edge_scale", Op, Source, Value, X, Y) :-
    assigned, edge(Op, Source, Value), not loop_result(Value), not hollow(Source), scale(Source, X), scale(Value, Y),
    X != Y.

due(Op, Value, Scale) :-
    heir_of(Source, Value), keeps(Op, Source, Value), ciphertext_op(Op, _), scale(Source, Scale),
    not unmatched(Op, _, _, Value, _, _).
due(Op, Value, Scale) :- product_of_scales(Value, Scale), product(Op, Value).
violation("scale_annotation", Op, Value, Value, Scale, Declared) :-
    due(Op, Value, Scale), declared_scale(Value, Declared), Declared != Scale.

% A CKKS value is raised from a product until its modreduce. Until scales are assigned, HEIR can raise the other operand
% of a sum or of a region's edge, and that of a modreduce; but it adds no rescale.
base_scale(Base) :-
    assigned, scheme("ckks"), Base = #min { Scale : declared_scale(Value, Scale), secret(Value), Scale > 0 }.
measured(Value) :- scale(Value, Scale), Scale > 0.
raised(Value) :- base_scale(Base), scale(Value, Scale), secret(Value), 2 * Scale > 3 * Base.
raised(Value) :-
    scheme("ckks"), ciphertext_op(Op, ("mul"; "mul_plain"; "adjust_scale")), result(Op, 0, Value), not measured(Value).
raised(Value) :- raised(Source), hands_on(Source, Value), not measured(Value).
hands_on(Source, Value) :- scheme("ckks"), keeps(Op, Source, Value), not stranded(Op, Source).
hands_on(Source, Value) :- scheme("ckks"), back(_, Source, Value).
stranded(Op, Value) :- function_return(_, Op), operand(Op, _, Value), bottom(Value).

needs_rescaled(Op) :- ciphertext_op(Op, ("mul"; "mul_plain"; "bootstrap")).
needs_rescaled(Op) :- series(Op).
violation("unrescaled_operand", Op, Value, Value, 2, 1) :-
    needs_rescaled(Op), operand(Op, _, Value), raised(Value), not overdrawn(Value).
violation("unrescaled_result", Op, Value, Value, 2, 1) :- stranded(Op, Value), raised(Value), not overdrawn(Value).

#show scaled : scheme("ckks").
#show scaled : assigned.


%%% Secret types

#program base.

generic_body(Body, Generic) :- region_kind(Generic, "generic"), region(Generic, _, Body).
inside(Body, Generic) :- generic_body(Body, Generic).
inside(Inner, Generic) :- inside(Outer, Generic), nested_block(Outer, Inner), not generic_body(Inner, _).

% Only a secret defined where a generic can see it, in a block around that generic, can be captured.
encloses(Block) :- region_kind(Generic, "generic"), op(Generic, _, Block).
encloses(Outer) :- encloses(Inner), nested_block(Outer, Inner).
placed(Op, Block) :- op(Op, _, Block), encloses(Block).
visible(Value, Block) :- placed(Op, Block), result(Op, _, Value), secret(Value).
visible(Value, Block) :- encloses(Block), argument(Block, _, Value), secret(Value).

% Every fault of this section starts at one of these uses.
suspect(Op) :- visible(Value, Home), operand(Op, _, Value), not placed(Op, Home).
suspect(Op) :- secret_type(Value), operand(Op, _, Value), ciphertext_op(Op, _).

#program types.

violation("captured_secret", Op, Value, Value, 0, 0) :-
    visible(Value, Home), operand(Op, _, Value), op(Op, _, Block), inside(Block, Generic), not inside(Home, Generic).

% These ops take a `!secret.secret` as it is, without computing on it.
handles_secret(Op) :- ciphertext_op(Op, ("reveal"; "conceal"; "observe"; "memory"; "opaque")).
handles_secret(Op) :- op(Op, ("tensor.from_elements"; "tensor.splat"; "tensor.insert"), _).
bare(Op, Value) :-
    secret_type(Value), operand(Op, _, Value), ciphertext_op(Op, _), not handles_secret(Op), op(Op, _, Block),
    not inside(Block, _).
violation("bare_secret", Op, Value, Value, 0, 0) :- bare(Op, Value).

% exposed(Value, Source): Value has a plain type, outside every generic, and gets a secret from Source.
exposed(Value, Source) :- bare(Op, Source), result(Op, _, Value), not secret_type(Value).
exposed(Value, Source) :-
    exposed(Source, _), operand(Op, _, Source), ciphertext_op(Op, _), op(Op, _, Block), not inside(Block, _),
    result(Op, _, Value), secret(Value), not secret_type(Value).
exposed(Value, Source) :-
    exposed(Source, _), edge(Op, Source, Value), not region_kind(Op, "generic"), not secret_type(Value).
violation("hidden_secret", Op, Source, Value, 0, 0) :-
    exposed(Value, Source), edge(Op, Source, Value), not loop_result(Value), not crosses_call(Value).


%%% Causes, for the values that violations name

#program causes.

traced(Value) :- violation(_, _, Value, _, _, _).
traced(Other) :- violation(_, _, _, Other, _, _).
traced(Source) :- cause(_, _, Source).
cause("degree", Value, A) :- traced(Value), combines(Value, Form, A, _), Form != "sum", high(A, X), high(Value, X).
cause("degree", Value, B) :- traced(Value), combines(Value, Form, _, B), Form != "sum", high(B, X), high(Value, X).
cause("level", Value, Source) :- traced(Value), follows(Value, Source, 0).
cause("scale", Value, Source) :- traced(Value), hands_on(Source, Value), raised(Source), not back(_, Source, Value).
cause("scale", Value, Source) :- traced(Value), raised(Source), back(_, Source, Value), not raised_on_entry(Value).
raised_on_entry(Value) :- back(_, _, Value), forward(_, Source, Value), raised(Source).
#show cause/3.
#show lower_bound(Value) : traced(Value), doubtful(Value).
#show role(Op, Role) : violation(_, Op, _, _, _, _), ciphertext_op(Op, Role).
#show relative : leveled, not absolute.
#show public_source(Value, Source) : traced(Value), edge(_, Source, Value), not secret(Source).
#show carried(Op, Value) : violation(_, Op, _, Value, _, _), back(Op, _, Value).


%%% Equations for Z3: those of the loops, or of the whole program if some level is left open

#program equations.

looped(Block) :- back(Op, _, _), op(Op, _, Inner), region(Loop, _, Inner), region(Loop, _, Block).
looped(Inner) :- looped(Outer), nested_block(Outer, Inner).
exported(Op) :- looped(Block), op(Op, _, Block).
exported(Op) :- looped(Block), region(Op, _, Block).
exported(Op) :- open_level, op(Op, _, _).

% equation(Op, Quantity, Value, Form, A, B) is an Equation of induction.py.
equation(Op, "degree", Value, "sum", A, B) :- exported(Op), binary(Op, "mul", A, B, Value).
equation(Op, "degree", Value, "max", A, B) :-
    exported(Op), result(Op, _, Value), ciphertext_op(Op, _), combines(Value, Form, A, B), Form != "sum".
equation(Op, "degree", Value, "constant", 1, 0) :- exported(Op), result(Op, _, Value), fresh(Value).
equation(Op, "degree", Value, "constant", 1, 0) :- exported(Op), forward(Op, Source, Value), not secret(Source).
equation(Op, "degree", Value, "less", Source, 0) :-
    exported(Op), edge(Op, Source, Value), secret(Source), not opaque_op(Op).
equation(Op, "level", Value, "less", Source, Count) :- exported(Op), step(Op, Source, Value, Count).
equation(Op, "level", Value, "less", Source, 0) :- leveled, exported(Op), back(Op, Source, Value), secret(Source).
equation(Op, "level", Value, "constant", Level, 0) :- exported(Op), result(Op, _, Value), start(Value, Level).

mentioned(Value) :- exported(Op), operand(Op, _, Value).
mentioned(Value) :- exported(Op), region(Op, _, Block), argument(Block, _, Value).
#show equation/6.
#show known("degree", Value, Degree) : mentioned(Value), degree(Value, Degree).
#show known("level", Value, Level) : mentioned(Value), level(Value, Level).
#show carries(Value) : back(_, _, Value).
