// What both of the shim's source files need: errors as messages, and memory for tensors.
#pragma once

#include <cstdio>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <vector>

#include "arm_compute/runtime/Tensor.h"

using namespace arm_compute;

namespace acl_ffi {

template <typename Body>
const char *guarded(Body body) noexcept {
    thread_local char message[1024];
    try {
        body();
        return nullptr;
    } catch (const std::exception &error) {
        std::snprintf(message, sizeof message, "%s", error.what());
        return message;
    } catch (...) {
        return "unknown C++ exception";
    }
}

inline void require(const Status &status) {
    if (!status) throw std::runtime_error(status.error_description());
}

// Gives a tensor its memory while it lives: the caller's, or a copy with the padding that ACL asked for.
class Binding {
public:
    Binding(Tensor &tensor, void *dense, bool zero_copy) : tensor_(tensor), dense_(static_cast<uint8_t *>(dense)) {
        const bool in_place = zero_copy && tensor.info()->padding().empty();
        if (!in_place) copy_.resize(tensor.info()->total_size() + 2 * margin);
        require(tensor.allocator()->import_memory(in_place ? dense_ : copy_.data() + margin));
        // Outputs are copied in too, so that what ACL leaves unwritten keeps the caller's value.
        each_row([](uint8_t *padded, uint8_t *row, size_t bytes) { std::memcpy(padded, row, bytes); });
    }

    void copy_back() {
        each_row([](uint8_t *padded, uint8_t *row, size_t bytes) { std::memcpy(row, padded, bytes); });
    }

private:
    template <typename Visit>
    void each_row(Visit visit) {
        if (copy_.empty()) return;
        const ITensorInfo &info = *tensor_.info();
        const size_t bytes = info.dimension(0) * info.element_size();
        uint8_t *row = dense_;
        for (size_t v = 0; v < info.dimension(4); ++v)
            for (size_t w = 0; w < info.dimension(3); ++w)
                for (size_t z = 0; z < info.dimension(2); ++z)
                    for (size_t y = 0; y < info.dimension(1); ++y, row += bytes)
                        visit(tensor_.ptr_to_element(Coordinates(0, y, z, w, v)), row, bytes);
    }

    static constexpr size_t margin = 256;  // Old kernels load and store whole vectors past a row's end.
    Tensor &tensor_;
    uint8_t *dense_;
    std::vector<uint8_t> copy_;
};

// The padding that configure adds can push a tensor past ACL's 32-bit offsets.
inline void require_addressable(const ITensorInfo &info) {
    const PaddingSize pad = info.padding();
    const double width = double(info.dimension(0)) + pad.left + pad.right;
    const double height = double(info.dimension(1)) + pad.top + pad.bottom;
    if (width * height * info.tensor_shape().total_size_upper(2) * info.element_size() >
        std::numeric_limits<int32_t>::max())
        throw std::length_error("with the padding that ACL adds, a tensor would take 2 GiB or more; split the batch");
}

}  // namespace acl_ffi

using namespace acl_ffi;
