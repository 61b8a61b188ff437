"""A finished compilation, as a report and as a summary. docs/commands.md gives the keys."""

from dataclasses import dataclass
from typing import Any

from heirlog.analysis import costs, workload
from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.package import package
from heirlog.driver import description, report, validation
from heirlog.driver.cpp_report import of_cpp
from heirlog.driver.fitting import Prepared
from heirlog.driver.lowering import Lowered
from heirlog.driver.making import Made
from heirlog.driver.packing import Packed
from heirlog.driver.source import Admitted
from heirlog.heir.stages import Stages
from heirlog.heir.tools import StageFailure
from heirlog.targets.prices import Prices
from heirlog.targets.selection import target_for


@dataclass(frozen=True)
class Compilation:
    """`validation` is the gate's section of the report."""

    stages: Stages
    admitted: Admitted
    prepared: Prepared
    packing: Packed
    made: Made
    validation: dict[str, Any]

    def package(self) -> dict[str, bytes]:
        """The files of the Go module, by their paths in it."""
        assert isinstance(self.made.lowered.emitted, Go)
        return package(self.made.lowered.emitted)

    def report(self, alone: Lowered | StageFailure | None, ours: Lowered | None = None) -> dict[str, Any]:
        """The optimiser's report, with the counts of the code. `ours` is that code as traced on a run's arguments."""
        made, ours, theirs = self.made, ours or self.made.lowered, alone if isinstance(alone, Lowered) else None
        data = {"validation": self.validation, **made.plan.result.report, **self.packing.sections}
        data["warnings"] = list(map(str, self.stages.heir.warnings))
        if ours.cpp:
            data |= of_cpp(ours.cpp, theirs.cpp if theirs else None)
        elif ours.trace:
            data |= self._of_go(ours, theirs)
        elif ours.stated and self.stages.job.backend == "lattigo":
            uses = bool(data["rotation_keys"]["shifts"]), "mgmt.bootstrap" in made.managed.op_names
            data["parameters"] = description.of_parameters(ours.stated, made.plan.demands.slots, *uses)
        if "heir" in data:
            return data
        if alone is not None:
            cause = alone.cause if isinstance(alone, StageFailure) else "its code cannot be followed"
            data["heir"] = {"failure": cause, "parameters": None}
        return data | self._against_the_packed_program(data, ours)

    def _against_the_packed_program(self, data: dict[str, Any], ours: Lowered) -> dict[str, Any]:
        """It cannot run with no relinearization, so it is counted, as it is priced, with one after every product."""
        packed, managed, before, estimate = self.made.packed, self.made.managed, data["before"], data["estimate"]
        if ours.trace or ours.cpp:
            before = report.counted(costs.by_ciphertext(packed.analysis, packed.executions))
        if estimate and ours.trace:
            work = workload.summed(workload.steps(managed.analysis, managed.executions, fused=True))
            after = costs.prices_of(managed.analysis).total(work)
            estimate = report.estimate(estimate["baseline"], estimate["before_us"], after)
        relinearizations = before["relinearizations"] or before["products"]
        return {"before": {**before, "relinearizations": relinearizations}, "estimate": estimate}

    def _of_go(self, ours: Lowered, theirs: Lowered | None) -> dict[str, Any]:
        assert isinstance(ours.emitted, Go) and ours.trace
        go, slots = ours.emitted, self.made.plan.demands.slots
        data = {"after": report.counted(ours.trace.counts), "parameters": description.of_go(go, ours.trace, slots)}
        data["rotation_keys"] = {**report.rotation_keys(go.rotation_keys, 0), "bytes": go.key_bytes["rotation"]}
        if theirs and theirs.emitted and theirs.trace:
            target = target_for(self.stages.job.scheme, self.stages.options)
            managed = self.made.managed
            work = workload.summed(workload.steps(managed.analysis, managed.executions, fused=True))
            raised = {(row, level + go.managed.spare, degree): runs for (row, level, degree), runs in work.items()}
            times = (
                Prices.under(target, theirs.emitted.parameters).total(theirs.trace.work),
                Prices.under(target, go.parameters).total(raised),
            )
            data |= {"before": report.counted(theirs.trace.counts), "estimate": report.estimate("heir", *times)}
            data["heir"] = {"failure": None, "parameters": description.of_go(theirs.emitted, theirs.trace, slots)}
        return data

    def summary(self, data: dict[str, Any]) -> list[str]:
        made = self.made
        fitted = [record["line"] for record in data.get("polynomials", ()) if "function" in record]
        lines = validation.summarise(data["validation"], fitted) + report.summarise(data)
        lines += description.summarise(data["parameters"]) if "parameters" in data else []
        lines += self.packing.summary + made.lowered.summary
        if failure := data.get("heir", {}).get("failure"):
            lines.append(f"compile: 'before' is not HEIR's own code, since HEIR alone gave none: {failure}")
        elif "heir" not in data and (made.lowered.trace or made.lowered.cpp):
            lines.append("compile: 'before' is the packed program, op by op; --report sets HEIR's own code beside ours")
        return lines
