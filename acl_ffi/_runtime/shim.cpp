// The library's version and threads, and 2-D pooling, which can also be driven as a bare kernel.
// Compiled by `python -m acl_ffi build`, which defines ACL_FFI_STAMP, and ACL_FFI_24_11 for that version of ACL.
#include "shim.h"

#include <unistd.h>

#include <memory>
#include <optional>
#include <string>

#include "arm_compute/core/CPP/ICPPKernel.h"
#include "arm_compute/core/Version.h"
#include "arm_compute/runtime/NEON/functions/NEPoolingLayer.h"
#include "arm_compute/runtime/Scheduler.h"
#include "support.h"

#if __has_include("arm_compute/core/NEON/kernels/NEPoolingLayerKernel.h")
#include "arm_compute/core/NEON/kernels/NEFillBorderKernel.h"
#include "arm_compute/core/NEON/kernels/NEPoolingLayerKernel.h"
#define PUBLIC_KERNEL
#elif defined(ACL_FFI_24_11)
#include "arm_compute/core/ITensorPack.h"
#define PRIVATE_KERNEL
namespace arm_compute::cpu::kernels {
// ACL exports this class but does not install its header. The members mirror its layout in 24.11, and no other.
class CpuPool2dKernel : public ICPPKernel {
public:
    static Status validate(const ITensorInfo *, const ITensorInfo *, const PoolingLayerInfo &, const ITensorInfo *);
    void configure(ITensorInfo *, ITensorInfo *, const PoolingLayerInfo &, ITensorInfo *);
    void run_op(ITensorPack &, const Window &, const ThreadInfo &) override;
    const char *name() const override;

private:
    PoolingLayerInfo info_{};
    DataLayout layout_{};
    unsigned step_{};
    Size2D size_{};
    int stride_{};
    void (*function_)(){};
    std::string name_{};
};
}  // namespace arm_compute::cpu::kernels
#endif

namespace {

const pid_t loading_process = getpid();

// A problem in ACL's types.
struct Operands {
    Tensor src, dst, index_tensor;
    Tensor *indices;
    PoolingLayerInfo info;

    explicit Operands(const acl_ffi_problem &p) : indices(p.indices ? &index_tensor : nullptr) {
        const DataType types[] = {DataType::F32, DataType::F16, DataType::QASYMM8, DataType::QASYMM8_SIGNED};
        const PoolingType pool_types[] = {PoolingType::MAX, PoolingType::AVG, PoolingType::L2};
        const DataLayout layout = p.layout == ACL_FFI_NCHW ? DataLayout::NCHW : DataLayout::NHWC;
        const auto describe = [&](Tensor &tensor, const acl_ffi_tensor &t, DataType type) {
            // Keep outer axes of length 1. ACL would drop them, and its kernels then misread padded windows on them.
            TensorShape shape;
            for (size_t d = 0; d < 4; ++d) shape.set(d, t.shape[d], /*apply_dim_correction=*/false);
            TensorInfo described(shape, 1, type);
            described.set_data_layout(layout);
            if (type == DataType::QASYMM8 || type == DataType::QASYMM8_SIGNED)
                described.set_quantization_info(QuantizationInfo(t.scale, t.offset));
            tensor.allocator()->init(described);
        };
        describe(src, p.src, types[p.data_type]);
        describe(dst, p.dst, types[p.data_type]);
        describe(index_tensor, p.dst, DataType::U32);
        const PadStrideInfo steps(p.x.stride, p.y.stride, p.x.before, p.x.after, p.y.before, p.y.after,
                                  p.ceil ? DimensionRoundingType::CEIL : DimensionRoundingType::FLOOR);
        info = PoolingLayerInfo(pool_types[p.pool_type], Size2D(p.x.size, p.y.size), layout, steps, p.exclude_padding);
    }

    ITensorInfo *indices_info() { return indices ? indices->info() : nullptr; }

    template <typename Class>
    void validate() {
        require(Class::validate(src.info(), dst.info(), info, indices_info()));
    }
};

}  // namespace

struct acl_ffi_pooling : Operands {
    using Operands::Operands;
    virtual ~acl_ffi_pooling() = default;
    virtual void validate() = 0;
    virtual const ICPPKernel *configure() = 0;  // Returns the kernel, where there is access to it.
    virtual void run(const Window &window) = 0;
    Window full_window;
};

namespace {

struct Operator : acl_ffi_pooling {
    using acl_ffi_pooling::acl_ffi_pooling;
    NEPoolingLayer layer;

    void validate() override { Operands::validate<NEPoolingLayer>(); }
    const ICPPKernel *configure() override {
        layer.configure(&src, &dst, info, indices);
        return nullptr;
    }
    void run(const Window &) override { layer.run(); }
};

[[maybe_unused]] ThreadInfo this_thread() {
    ThreadInfo thread;
    thread.cpu_info = &Scheduler::get().cpu_info();
    return thread;
}

#if defined(PUBLIC_KERNEL)
const char kernel_class[] = "NEPoolingLayerKernel";

struct Kernel : acl_ffi_pooling {
    using acl_ffi_pooling::acl_ffi_pooling;
    NEPoolingLayerKernel kernel;
    NEFillBorderKernel border;

    void validate() override { Operands::validate<NEPoolingLayerKernel>(); }
    const ICPPKernel *configure() override {
        kernel.configure(&src, &dst, info, indices);
        if (info.data_layout == DataLayout::NCHW) {  // Here the kernel reads its padding from around the tensor.
            const ITensorInfo &in = *src.info();
            PixelValue zero(0.f);
            if (in.element_size() == 1 && !info.exclude_padding)
                zero = PixelValue(0, in.data_type(), in.quantization_info());
            const bool repeat_edge = info.pool_type == PoolingType::MAX;
            border.configure(&src, kernel.border_size(), repeat_edge ? BorderMode::REPLICATE : BorderMode::CONSTANT,
                             zero);
        }
        return &kernel;
    }
    void run(const Window &window) override {
        if (info.data_layout == DataLayout::NCHW) border.run(border.window(), this_thread());
        kernel.run(window, this_thread());
    }
};
#elif defined(PRIVATE_KERNEL)
const char kernel_class[] = "CpuPool2dKernel";

struct Kernel : acl_ffi_pooling {
    using acl_ffi_pooling::acl_ffi_pooling;
    cpu::kernels::CpuPool2dKernel kernel;

    void validate() override { Operands::validate<cpu::kernels::CpuPool2dKernel>(); }
    const ICPPKernel *configure() override {
        kernel.configure(src.info(), dst.info(), info, indices_info());
        return &kernel;
    }
    void run(const Window &window) override {
        ITensorPack pack;
        pack.add_const_tensor(ACL_SRC_0, &src);
        pack.add_tensor(ACL_DST_0, &dst);
        pack.add_tensor(ACL_DST_1, indices);
        kernel.run_op(pack, window, this_thread());
    }
};
#else
const char kernel_class[] = "NEPoolingLayer";
using Kernel = Operator;
#endif

std::unique_ptr<acl_ffi_pooling> validated(const acl_ffi_problem &problem) {
    std::unique_ptr<acl_ffi_pooling> pooling;
    if (problem.path == ACL_FFI_KERNEL)
        pooling = std::make_unique<Kernel>(problem);
    else
        pooling = std::make_unique<Operator>(problem);
    pooling->validate();
    return pooling;
}

}  // namespace

const char *acl_ffi_stamp(void) { return ACL_FFI_STAMP; }

const char *acl_ffi_kernel_class(void) { return kernel_class; }

const char *acl_ffi_build_information(void) {
    static std::string information;
    guarded([] { information = build_information(); });
    return information.c_str();
}

const char *acl_ffi_set_num_threads(uint32_t count) {
    return guarded([&] {
        const Scheduler::Type type = Scheduler::get_type();
        // ACL's own threads can be joined before a fork. OpenMP's cannot, and a child would wait for them for ever.
        if (type == Scheduler::Type::ST || (type == Scheduler::Type::OMP && getpid() != loading_process)) count = 1;
        if (Scheduler::get().num_threads() != count) Scheduler::get().set_num_threads(count);
    });
}

const char *acl_ffi_validate(const acl_ffi_problem *problem) {
    return guarded([&] { validated(*problem); });
}

const char *acl_ffi_create(const acl_ffi_problem *problem, acl_ffi_pooling **result, acl_ffi_description *description) {
    return guarded([&] {
        auto pooling = validated(*problem);
        const ICPPKernel *kernel = pooling->configure();
        require_addressable(*pooling->src.info());
        require_addressable(*pooling->dst.info());
        if (pooling->indices) require_addressable(*pooling->indices->info());

        Window &window = pooling->full_window;
        if (kernel)
            window = kernel->window();
        else
            window.use_tensor_dimensions(pooling->dst.info()->tensor_shape());
        const BorderSize border = kernel ? kernel->border_size() : BorderSize(0);
        *description = {kernel ? kernel->name() : "NEPoolingLayer",
                        {},
                        {border.left, border.right, border.top, border.bottom},
                        kernel ? kernel->is_parallelisable() : true};
        for (size_t d = 0; d < 4; ++d) description->window[d] = {window[d].start(), window[d].end(), window[d].step()};
        *result = pooling.release();
    });
}

const char *acl_ffi_run(acl_ffi_pooling *pooling, const void *src, void *dst, void *indices,
                        const acl_ffi_dimension *part, int32_t zero_copy) {
    return guarded([&] {
        Window window = pooling->full_window;
        for (size_t d = 0; part && d < 4; ++d)
            window.set(d, Window::Dimension(part[d].start, part[d].end, part[d].step));

        Binding input(pooling->src, const_cast<void *>(src), zero_copy);
        Binding output(pooling->dst, dst, zero_copy);
        std::optional<Binding> positions;
        if (pooling->indices) positions.emplace(*pooling->indices, indices, zero_copy);
        pooling->run(window);
        output.copy_back();
        if (positions) positions->copy_back();
    });
}

void acl_ffi_destroy(acl_ffi_pooling *pooling) { delete pooling; }
