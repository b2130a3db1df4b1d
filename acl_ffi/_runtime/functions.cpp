// One way to drive any of ACL's function classes. To add one, include its header and give it a row in `recipes`.
#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "arm_compute/core/utils/quantization/AsymmHelpers.h"
#include "arm_compute/runtime/NEON/functions/NEActivationLayer.h"
#include "arm_compute/runtime/NEON/functions/NEConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NEDepthwiseConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NEGEMM.h"
#include "arm_compute/runtime/NEON/functions/NEGEMMLowpMatrixMultiplyCore.h"
#include "arm_compute/runtime/NEON/functions/NEReductionOperation.h"
#include "arm_compute/runtime/NEON/functions/NESoftmaxLayer.h"
#if __has_include("arm_compute/runtime/NEON/functions/NEPooling3dLayer.h")
#include "arm_compute/runtime/NEON/functions/NEPooling3dLayer.h"
#define HAS_POOLING_3D
#endif
#include "shim.h"
#include "support.h"

struct acl_ffi_function {
    Tensor src, weights, bias, dst;
    std::optional<Binding> weights_memory, bias_memory;
    std::unique_ptr<IFunction> function;
};

namespace {

template <typename Value>
using Names = std::initializer_list<std::pair<const char *, Value>>;

template <typename Value>
Value named(const std::string &name, Names<Value> names) {
    for (const auto &[known, value] : names)
        if (name == known) return value;
    throw std::invalid_argument("this version of ACL has no " + name);
}

// Returns the tensor, or null if the request has no such operand.
Tensor *describe(Tensor &tensor, const acl_ffi_operand &operand, const char *layout) {
    if (!operand.data_type) return nullptr;
    TensorShape shape;
    for (size_t d = 0; d < operand.rank; ++d) shape.set(d, operand.shape[d]);
    TensorInfo info(shape, 1,
                    named<DataType>(operand.data_type, {{"F32", DataType::F32},
                                                        {"F16", DataType::F16},
                                                        {"S32", DataType::S32},
                                                        {"QASYMM8", DataType::QASYMM8},
                                                        {"QASYMM8_SIGNED", DataType::QASYMM8_SIGNED},
                                                        {"QSYMM8_PER_CHANNEL", DataType::QSYMM8_PER_CHANNEL}}));
    info.set_data_layout(named<DataLayout>(layout, {{"NCHW", DataLayout::NCHW},
                                                    {"NHWC", DataLayout::NHWC},
#ifdef HAS_POOLING_3D
                                                    {"NDHWC", DataLayout::NDHWC}
#endif
                                                   }));
    if (info.data_type() == DataType::QSYMM8_PER_CHANNEL)
        info.set_quantization_info(std::vector<float>(operand.scales, operand.scales + operand.scale_count));
    else if (info.element_size() == 1)
        info.set_quantization_info(QuantizationInfo(operand.scales[0], operand.offset));
    tensor.allocator()->init(info);
    return &tensor;
}

// `validate` takes the same arguments as `configure`, with each tensor's description in place of the tensor.
ITensorInfo *for_validate(Tensor *tensor) { return tensor ? tensor->info() : nullptr; }

template <typename Other>
const Other &for_validate(const Other &other) {
    return other;
}

// A request in ACL's types.
struct Call {
    const acl_ffi_request &request;
    bool configures;  // Otherwise it only validates.
    std::unique_ptr<acl_ffi_function> made = std::make_unique<acl_ffi_function>();
    Tensor *src = describe(made->src, request.src, request.layout);
    Tensor *weights = describe(made->weights, request.weights, request.layout);
    Tensor *bias = describe(made->bias, request.bias, request.layout);
    Tensor *dst = describe(made->dst, request.dst, request.layout);
    const char *method = nullptr;

    const acl_ffi_setting &setting(const std::string &name) const {
        const acl_ffi_setting *end = request.settings + request.setting_count;
        const auto found = std::find_if(request.settings, end, [&](const auto &each) { return name == each.name; });
        if (found == end) throw std::invalid_argument("the setting " + name + " is missing");
        return *found;
    }
    float real(const char *name) const { return setting(name).number; }
    unsigned whole(const char *name) const { return setting(name).number; }
    bool flag(const char *name) const { return setting(name).number != 0; }
    std::string word(const char *name) const { return setting(name).word; }

    template <typename Function, typename... Arguments>
    void forward(const Arguments &...arguments) {
        require(Function::validate(for_validate(arguments)...));
        if (!configures) return;
        auto function = std::make_unique<Function>();
        function->configure(arguments...);
        made->function = std::move(function);
    }
};

// The compiler takes the first of these two if this version's enum has its members.
template <typename F>
auto newer_activation(const std::string &name, int) -> decltype(F::SWISH, F::GELU) {
    return named<F>(name, {{"swish", F::SWISH}, {"gelu", F::GELU}});
}

template <typename F>
F newer_activation(const std::string &name, long) {
    return named<F>(name, {});
}

ActivationLayerInfo activation(const Call &c) {
    using F = ActivationLayerInfo::ActivationFunction;
    static const std::map<std::string, F> older = {
        {"logistic", F::LOGISTIC}, {"tanh", F::TANH}, {"relu", F::RELU}, {"bounded_relu", F::BOUNDED_RELU},
        {"lu_bounded_relu", F::LU_BOUNDED_RELU}, {"leaky_relu", F::LEAKY_RELU}, {"soft_relu", F::SOFT_RELU},
        {"elu", F::ELU}, {"abs", F::ABS}, {"square", F::SQUARE}, {"sqrt", F::SQRT}, {"linear", F::LINEAR},
        {"identity", F::IDENTITY}, {"hard_swish", F::HARD_SWISH}};
    const std::string name = c.word("activation");
    if (name.empty()) return {};
    return {older.count(name) ? older.at(name) : newer_activation<F>(name, 0), c.real("a"), c.real("b")};
}

PadStrideInfo pad_stride(const Call &c) {
    return {c.whole("stride_x"), c.whole("stride_y"), c.whole("before_x"),         c.whole("after_x"),
            c.whole("before_y"), c.whole("after_y"),  DimensionRoundingType::FLOOR};
}

Size2D dilation(const Call &c) { return {c.whole("dilation_x"), c.whole("dilation_y")}; }

GEMMInfo with_constant_b(const GEMMLowpOutputStageInfo &stage = {}) {
    return {false, false, /*reshape_b_only_on_first_run=*/true, 0, false, false, stage};
}

void gemm_lowp(Call &c) {
    const auto quantization = [](Tensor *tensor) { return tensor->info()->quantization_info(); };
    GEMMLowpOutputStageInfo stage;
    if (const DataType type = c.dst->info()->data_type(); type != DataType::S32) {
        stage.type = GEMMLowpOutputStageType::QUANTIZE_DOWN_FIXEDPOINT;
        stage.output_data_type = type;
        stage.gemmlowp_offset = quantization(c.dst).uniform().offset;
        stage.gemmlowp_min_bound = type == DataType::QASYMM8 ? 0 : -128;
        stage.gemmlowp_max_bound = stage.gemmlowp_min_bound + 255;
        require(quantization::calculate_quantized_multipliers(quantization(c.src), quantization(c.weights),
                                                              quantization(c.dst), stage));
    }
    for (Tensor *factor : {c.src, c.weights}) {  // GEMMLowp adds the offsets that every other function subtracts.
        const UniformQuantizationInfo given = quantization(factor).uniform();
        factor->info()->set_quantization_info(QuantizationInfo(given.scale, -given.offset));
    }
    c.forward<NEGEMMLowpMatrixMultiplyCore>(c.src, c.weights, c.bias, c.dst, with_constant_b(stage));
}

void convolution(Call &c) {
    const bool fast_math = c.flag("fast_math");
    c.forward<NEConvolutionLayer>(c.src, c.weights, c.bias, c.dst, pad_stride(c), WeightsInfo(), dilation(c),
                                  activation(c), fast_math);
    switch (NEConvolutionLayer::get_convolution_method(c.src->info(), c.weights->info(), c.dst->info(), pad_stride(c),
                                                       WeightsInfo(), dilation(c), activation(c), fast_math)) {
        case ConvolutionMethod::GEMM: c.method = "GEMM"; break;
        case ConvolutionMethod::WINOGRAD: c.method = "WINOGRAD"; break;
        case ConvolutionMethod::DIRECT: c.method = "DIRECT"; break;
        case ConvolutionMethod::FFT: c.method = "FFT"; break;
        default: c.method = "GEMM_CONV2D";  // The only other one on a CPU. Old versions lack its name.
    }
}

void reduction(Call &c) {
    using Op = ReductionOperation;
    const Op op = named<Op>(c.word("op"), {{"sum", Op::SUM}, {"mean", Op::MEAN_SUM}, {"sum_square", Op::SUM_SQUARE},
                                           {"prod", Op::PROD}, {"min", Op::MIN}, {"max", Op::MAX},
                                           {"argmin", Op::ARG_IDX_MIN}, {"argmax", Op::ARG_IDX_MAX}});
    c.forward<NEReductionOperation>(c.src, c.dst, c.whole("axis"), op);
}

#ifdef HAS_POOLING_3D
void pooling_3d(Call &c) {
    const Pooling3dLayerInfo info(
        named<PoolingType>(c.word("pool_type"),
                           {{"max", PoolingType::MAX}, {"avg", PoolingType::AVG}, {"l2", PoolingType::L2}}),
        Size3D(c.whole("size_x"), c.whole("size_y"), c.whole("size_z")),
        Size3D(c.whole("stride_x"), c.whole("stride_y"), c.whole("stride_z")),
        Padding3D(c.whole("before_x"), c.whole("after_x"), c.whole("before_y"), c.whole("after_y"),
                  c.whole("before_z"), c.whole("after_z")),
        c.flag("exclude_padding"), /*fp_mixed_precision=*/false,
        c.flag("ceil") ? DimensionRoundingType::CEIL : DimensionRoundingType::FLOOR);
    c.forward<NEPooling3dLayer>(c.src, c.dst, info);
}
#endif

const Names<void (*)(Call &)> recipes = {
    {"NEActivationLayer", [](Call &c) { c.forward<NEActivationLayer>(c.src, c.dst, activation(c)); }},
    {"NEConvolutionLayer", convolution},
    {"NEDepthwiseConvolutionLayer",
     [](Call &c) {
         c.forward<NEDepthwiseConvolutionLayer>(c.src, c.weights, c.bias, c.dst, pad_stride(c),
                                                c.whole("depth_multiplier"), activation(c), dilation(c));
     }},
    {"NEGEMM",
     [](Call &c) {
         c.forward<NEGEMM>(c.src, c.weights, c.bias, c.dst, c.real("alpha"), c.real("beta"), with_constant_b());
     }},
    {"NEGEMMLowpMatrixMultiplyCore", gemm_lowp},
#ifdef HAS_POOLING_3D
    {"NEPooling3dLayer", pooling_3d},
#endif
    {"NEReductionOperation", reduction},
    {"NESoftmaxLayer", [](Call &c) { c.forward<NESoftmaxLayer>(c.src, c.dst, c.real("beta"), int(c.whole("axis"))); }},
};

Call follow_recipe(const acl_ffi_request &request, bool configures) {
    const auto recipe = named(request.function, recipes);
    Call call{request, configures};
    recipe(call);
    return call;
}

}  // namespace

const char *acl_ffi_function_validate(const acl_ffi_request *request) {
    return guarded([&] { follow_recipe(*request, false); });
}

const char *acl_ffi_function_create(const acl_ffi_request *request, const void *weights, const void *bias,
                                    int32_t zero_copy, acl_ffi_function **function, const char **method) {
    return guarded([&] {
        Call c = follow_recipe(*request, true);
        for (Tensor *tensor : {c.src, c.weights, c.bias, c.dst})
            if (tensor) require_addressable(*tensor->info());
        if (c.weights) c.made->weights_memory.emplace(*c.weights, const_cast<void *>(weights), zero_copy);
        if (c.bias) c.made->bias_memory.emplace(*c.bias, const_cast<void *>(bias), zero_copy);
        c.made->function->prepare();
        *method = c.method;
        *function = c.made.release();
    });
}

const char *acl_ffi_function_run(acl_ffi_function *function, const void *src, void *dst, int32_t zero_copy) {
    return guarded([&] {
        Binding input(function->src, const_cast<void *>(src), zero_copy), output(function->dst, dst, zero_copy);
        function->function->run();
        output.copy_back();
    });
}

void acl_ffi_function_destroy(acl_ffi_function *function) { delete function; }
