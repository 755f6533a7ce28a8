// Goes before an unchanged CUDA source, so that g++ compiles it. driver.cpp runs the result.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ __attribute__((section("shared_memory"))) static

extern "C" {
struct Position {
    unsigned x;
};
extern Position threadIdx, blockIdx;
void __syncthreads();
extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));
}

#define BOTH_PRECISIONS(name)                                     \
    inline float name(float v) { return __builtin_##name##f(v); } \
    inline double name(double v) { return __builtin_##name(v); }
BOTH_PRECISIONS(exp)
BOTH_PRECISIONS(expm1)
BOTH_PRECISIONS(fabs)
BOTH_PRECISIONS(log1p)
BOTH_PRECISIONS(tanh)
inline float copysign(float a, float b) { return __builtin_copysignf(a, b); }
inline double copysign(double a, double b) { return __builtin_copysign(a, b); }

inline unsigned __float_as_uint(float v) { return __builtin_bit_cast(unsigned, v); }
inline float __uint_as_float(unsigned v) { return __builtin_bit_cast(float, v); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

// On a GPU, each of these is one PTX instruction.
inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float v) { return __builtin_bit_cast(unsigned short, _Float16(v)); }

template <int... kIndices, class... Parameters>
void unpack(void (*kernel)(Parameters...), void** arguments) {
    kernel(*static_cast<Parameters*>(arguments[kIndices])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
    unpack<__integer_pack(sizeof...(Parameters))...>(kernel, arguments);
}

// Goes after the source. Mirrored by `Entry` in driver.cpp.
#define EXPORT(kernel)                                                       \
    struct Entry {                                                           \
        void (*run)(void**);                                                 \
        int threads;                                                         \
        char *shared, *shared_end;                                           \
    };                                                                       \
    extern "C" const Entry kernel##_entry{[](void** a) { call(kernel, a); }, \
                                          kThreads, __start_shared_memory, __stop_shared_memory};
