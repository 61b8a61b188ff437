// What runs an emitted program. execution.py writes the calls, and is the other end of standard input and output.
//
// A process runs one program. It reads the arguments, and answers with the parameters. It evaluates once for each
// "turn" that it reads, and answers with the time. At any other word it answers with the noise budget and the results.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include "openfhe/pke/openfhe.h"

namespace harness {

using lbcrypto::DCRTPoly;
using Ciphertexts = std::vector<lbcrypto::Ciphertext<DCRTPoly>>;
using Context = lbcrypto::CryptoContext<DCRTPoly>;
using PrivateKey = lbcrypto::PrivateKey<DCRTPoly>;

inline std::string word() {
  std::string text;
  if (!(std::cin >> text)) std::exit(EXIT_FAILURE);
  return text;
}

template <typename T>
T scalar() {
  if constexpr (std::is_floating_point_v<T>) return static_cast<T>(std::strtod(word().c_str(), nullptr));
  return static_cast<T>(std::stoll(word()));
}

template <typename T>
std::vector<T> tensor(size_t size) {
  std::vector<T> elements;
  while (elements.size() < size) elements.push_back(scalar<T>());
  return elements;
}

template <typename T>
void put(T number) {
  if constexpr (std::is_floating_point_v<T>) std::cout << std::scientific << number << ' ';
  else std::cout << static_cast<long long>(number) << ' ';
}

template <typename T>
void put(const std::vector<T>& elements) {
  for (T element : elements) put(element);
}

template <typename T>
void answer(const T& value) {
  put(value);
  std::cout << std::endl;
}

template <typename Ring>
void answer_primes(const Ring& ring) {
  if (ring) {
    for (const auto& tower : ring->GetParams()) std::cout << tower->GetModulus() << ' ';
  }
  std::cout << std::endl;
}

// Under CKKS, what OpenFHE calls the plaintext modulus is the bits of the scale.
inline void describe(const Context& context) {
  auto parameters = std::dynamic_pointer_cast<lbcrypto::CryptoParametersRNS>(context->GetCryptoParameters());
  long long ring = context->GetRingDimension(), modulus = parameters->GetPlaintextModulus();
  bool ckks = lbcrypto::isCKKS(context->getSchemeId());
  answer(std::vector<long long>{ring, ckks ? 0 : modulus, ckks ? modulus : 0});
  answer_primes(parameters->GetElementParams());
  answer_primes(parameters->GetParamsP());
}

inline double seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

inline double bits(const lbcrypto::BigInteger& number) {
  int dropped = std::max(0, static_cast<int>(number.GetMSB()) - 52);
  return dropped + std::log2(number.RShift(dropped).ConvertToDouble());
}

// The bits by which the noise could still grow. BGV decrypts to m + t*e, and BFV does once it is multiplied by t.
inline double noise_budget(const Context& context, const PrivateKey& key, const Ciphertexts& result) {
  double least = std::numeric_limits<double>::infinity();
  if (lbcrypto::isCKKS(context->getSchemeId())) return least;
  for (const auto& ciphertext : result) {
    auto parts = ciphertext->GetElements();
    DCRTPoly secret = key->GetPrivateElement();
    secret.DropLastElements(secret.GetNumOfElements() - parts[0].GetNumOfElements());
    for (auto& part : parts) part.SetFormat(Format::EVALUATION);
    DCRTPoly sum = parts.back();
    for (size_t i = parts.size() - 1; i-- > 0;) sum = sum * secret + parts[i];
    if (lbcrypto::isBFVRNS(context->getSchemeId())) {
      sum *= lbcrypto::NativeInteger(context->GetCryptoParameters()->GetPlaintextModulus());
    }
    sum.SetFormat(Format::COEFFICIENT);
    auto whole = sum.CRTInterpolate();
    lbcrypto::BigInteger modulus = whole.GetModulus(), largest = 1;
    for (size_t i = 0; i < whole.GetLength(); ++i) largest = std::max(largest, std::min(whole[i], modulus - whole[i]));
    least = std::min(least, bits(modulus) - 1 - bits(largest));
  }
  return least;
}

template <typename Cleartext>
double noise_budget(const Context&, const PrivateKey&, const Cleartext&) {
  return std::numeric_limits<double>::infinity();
}

inline int run(void (*program)()) {
  std::cout.precision(std::numeric_limits<double>::max_digits10);
  try {
    program();
  } catch (const std::exception& fault) {
    std::cerr << fault.what() << std::endl;
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace harness
