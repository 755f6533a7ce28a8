// What the compiler knows about this CPU.
#include "common.h"

// How many bfloat16 products the CPU makes in the time of one in float32, roughly, or 0 if it has no such instructions.
EXPORT int bfloat16_rate() {
#if defined(__AMX_BF16__)
    return 16;
#elif defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return 2;
#else
    return 0;
#endif
}
