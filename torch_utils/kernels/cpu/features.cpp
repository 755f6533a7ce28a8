// What this CPU can do.
#if defined(__AVX512F__)
#include <cpuid.h>
#endif

#include "common.h"

// How many bfloat16 products the CPU makes in the time of one in float32, roughly, or 0 if it has no such instructions.
EXPORT int bfloat16_rate() {
#if defined(__AVX512F__)  // A prebuilt library runs on other CPUs than the one that compiled it, so it asks.
    unsigned eax, ebx, ecx, edx;
    if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && edx >> 22 & 1) return 16;  // AMX-BF16
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax >> 5 & 1 ? 2 : 0;   // AVX512-BF16
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return 2;
#else
    return 0;
#endif
}
