// The CUDA runtime's objects, with owners.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <memory>

#include "error.h"

namespace captk::cuda {

inline void check(cudaError_t error) {
    if (error != cudaSuccess) throw Error(CAPTK_FAILED, "CUDA failed: ", cudaGetErrorString(error));
}

template <auto release>
struct Releaser {
    template <class T>
    void operator()(T *handle) const {
        release(handle);
    }
};
using Memory = std::unique_ptr<void, Releaser<cudaFree>>;
using Stream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using Graph = std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>>;
using Replay = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;

// Aligned to 256 bytes, as TensorRT demands of every tensor.
inline Memory allocate(size_t bytes) {
    void *address = nullptr;
    check(cudaMalloc(&address, std::max<size_t>(bytes, 1)));
    return Memory(address);
}

inline Stream new_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return Stream(stream);
}

// What `enqueue` puts on the stream, recorded and not run. Null where it cannot be recorded.
template <class Enqueue>
Replay capture(cudaStream_t stream, Enqueue enqueue) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));  // Other threads' calls stay legal.
    const bool enqueued = enqueue();
    cudaGraph_t recorded = nullptr;
    const bool ended = cudaStreamEndCapture(stream, &recorded) == cudaSuccess;
    const Graph graph(recorded);
    cudaGraphExec_t replay = nullptr;
    if (enqueued && ended && cudaGraphInstantiateWithFlags(&replay, recorded, 0) == cudaSuccess) return Replay(replay);
    cudaGetLastError();  // Clears it, so that the next launch is not blamed.
    return nullptr;
}

// Makes a device this thread's current one for a scope. A failure shows in the calls that follow.
class OnDevice {
public:
    explicit OnDevice(int device) {
        switched_ = cudaGetDevice(&before_) == cudaSuccess && before_ != device;
        cudaSetDevice(device);
    }
    OnDevice(const OnDevice &) = delete;
    ~OnDevice() {
        if (switched_) cudaSetDevice(before_);
    }

private:
    int before_ = 0;
    bool switched_;
};

}  // namespace captk::cuda
