// A stand-in for the CUDA runtime: one sm_75 device whose memory is the heap, so that AddressSanitizer watches it.
#pragma once

#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

enum cudaError_t { cudaSuccess };
enum { cudaStreamNonBlocking, cudaStreamCaptureModeThreadLocal, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
struct cudaDeviceProp {
    const char *name;
    int major, minor;
};
struct CUgraph_st : std::vector<std::function<void()>> {};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
    CUgraph_st *recording = nullptr;
};
using cudaStream_t = CUstream_st *;
using cudaGraph_t = CUgraph_st *;
using cudaGraphExec_t = CUgraphExec_st *;

#define MOCK(signature, body)      \
    inline cudaError_t signature { \
        body;                      \
        return cudaSuccess;        \
    }

inline const char *cudaGetErrorString(cudaError_t) { return ""; }
MOCK(cudaGetLastError(), )
MOCK(cudaSetDevice(int), )
MOCK(cudaGetDevice(int *device), *device = 0)
MOCK(cudaGetDeviceCount(int *count), *count = 1)
MOCK(cudaDriverGetVersion(int *version), *version = 0)
MOCK(cudaGetDeviceProperties(cudaDeviceProp *gpu, int), (*gpu = {"a mock", 7, 5}))
MOCK(cudaMalloc(void **address, size_t bytes), *address = memset(malloc(bytes), 0x7f, bytes))
MOCK(cudaFree(void *address), free(address))
MOCK(cudaMemcpyAsync(void *to, const void *from, size_t bytes, int, cudaStream_t), memcpy(to, from, bytes))
MOCK(cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t), memset(to, value, bytes))
MOCK(cudaStreamCreateWithFlags(cudaStream_t *stream, int), *stream = new CUstream_st)
MOCK(cudaStreamSynchronize(cudaStream_t), )
MOCK(cudaStreamDestroy(cudaStream_t stream), delete stream)
MOCK(cudaStreamBeginCapture(cudaStream_t stream, int), stream->recording = new CUgraph_st)
MOCK(cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph), *graph = stream->recording; stream->recording = {})
MOCK(cudaGraphInstantiateWithFlags(cudaGraphExec_t *exec, cudaGraph_t graph, int), *exec = new CUgraphExec_st{*graph})
MOCK(cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t), for (auto &work : *exec) work())
MOCK(cudaGraphDestroy(cudaGraph_t graph), delete graph)
MOCK(cudaGraphExecDestroy(cudaGraphExec_t exec), delete exec)
