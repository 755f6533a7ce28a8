// Counts what a kernel's memory accesses would cost on a GPU. `-fsanitize=thread` makes g++ report every access, and
// these functions stand in for the sanitiser. A request is the nth pass of a warp's threads over one instruction.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <vector>

extern "C" {
long long shared_requests = 0, bank_conflicts = 0, global_bytes = 0, sector_bytes = 0, widest_access = 0;
}

namespace traffic {

struct Access {
    uintptr_t address, size;
};

inline unsigned warp;
inline uintptr_t stack_begin, stack_end;
inline std::map<void*, int> passes;
inline std::map<std::tuple<unsigned, void*, int>, std::vector<Access>> requests;

inline void resume(unsigned thread, char* stack, size_t stack_bytes) {
    warp = thread / 32, stack_begin = uintptr_t(stack), stack_end = stack_begin + stack_bytes;
    passes.clear();
}

inline void note(void* pointer, size_t size, void* instruction) {
    const uintptr_t address = uintptr_t(pointer);
    if (address < stack_begin || address >= stack_end)
        requests[{warp, instruction, passes[instruction]++}].push_back({address, size});
}

inline void settle(char* shared, char* shared_end) {
    for (const auto& [key, accesses] : requests) {
        std::set<uintptr_t> words, sectors, bytes;
        for (const auto [address, size] : accesses)
            for (uintptr_t byte = address; byte < address + size; ++byte)
                bytes.insert(byte), words.insert(byte / 4), sectors.insert(byte / 32);
        if (accesses[0].address >= uintptr_t(shared) && accesses[0].address < uintptr_t(shared_end)) {
            int banks[32] = {};
            for (const uintptr_t word : words) ++banks[word % 32];
            ++shared_requests, bank_conflicts += *std::max_element(banks, banks + 32) - 1;
        } else if (bytes.size() > accesses[0].size) {  // Not a parameter, a tap or a bias that the whole warp reads.
            global_bytes += bytes.size(), sector_bytes += 32 * sectors.size();
            widest_access = std::max<long long>(widest_access, accesses[0].size);
        }
    }
    requests.clear();
}

}  // namespace traffic

#define REPORT(name, size, ...) \
    extern "C" void __tsan_##name(void* at, ##__VA_ARGS__) { traffic::note(at, size, __builtin_return_address(0)); }
#define REPORT_SIZE(size) REPORT(read##size, size) REPORT(write##size, size)
REPORT_SIZE(1) REPORT_SIZE(2) REPORT_SIZE(4) REPORT_SIZE(8) REPORT_SIZE(16)
REPORT(read_range, size, size_t size) REPORT(write_range, size, size_t size)
extern "C" void __tsan_init() {}
extern "C" void __tsan_func_entry(void*) {}
extern "C" void __tsan_func_exit() {}
