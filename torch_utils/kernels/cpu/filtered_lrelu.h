// The arguments of the kernels in filtered_lrelu.cpp, besides their images and filters.
#pragma once

#include "finish.h"

// Mirrored in filtering.py. The gain is positive, so the caller folds it into the first filter.
struct Activation {
    uint32_t* record;       // [plane groups, height, width], or null. See record.h.
    int64_t replay;         // Follow the record, not the signal. Clamped samples become +-clamp, so 0 makes it linear.
    int64_t height, width;  // Of the high-rate image.
    double slope, clamp;
};

// Mirrored in filtering.py. Any of them may be null.
struct Scales {
    const Real* gains;  // [N, C]
    const Real* bias;   // [C]
    Styles styles;
};
