// What this CPU can do.
#if defined(__AVX512F__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "common.h"

// How many bfloat16 products the CPU makes in the time of one in float32, roughly, or 0 if it has no such instructions.
// A prebuilt library runs on other CPUs than the one that compiled it, so it asks at run time.
EXPORT int bfloat16_rate() {
#if defined(__AVX512F__)
    unsigned eax, ebx, ecx, edx;
    if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && edx >> 22 & 1) return 16;  // AMX-BF16
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax >> 5 & 1 ? 2 : 0;   // AVX512-BF16
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP2) >> 14 & 1 ? 2 : 0;  // HWCAP2_BF16
#elif defined(__aarch64__) && defined(__APPLE__)
    int is_present = 0;
    size_t size = sizeof is_present;
    return sysctlbyname("hw.optional.arm.FEAT_BF16", &is_present, &size, nullptr, 0) == 0 && is_present ? 2 : 0;
#else
    return 0;
#endif
}
