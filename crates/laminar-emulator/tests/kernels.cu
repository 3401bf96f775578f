struct Args { unsigned *data; unsigned long long n, unused[6]; };
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(THREADS) name(Args args)

KERNEL(sum) {
    __shared__ unsigned warps[THREADS / 32];
    unsigned value = blockIdx.x * blockDim.x + threadIdx.x;
    for (int bits = 16; bits; bits /= 2) value += __shfl_xor_sync(~0u, value, bits);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    if (args.n) __syncthreads();
    if (threadIdx.x == 0)
        for (unsigned warp : warps) args.data[blockIdx.x] += warp;
}

KERNEL(split_block) {
    if (threadIdx.x < 32) __syncthreads();
    else __syncthreads();
}

KERNEL(split_warp) {
    if (threadIdx.x % 2) args.data[0] = __shfl_sync(~0u, 1, 1);
    __syncthreads();
}

KERNEL(misaligned) { args.data[0] = __ldg((const uint4 *)(args.data + 1)).x; }

// Every block waits for all the others, n times, and then reports what its shared memory holds.
KERNEL(meet) {
    __shared__ unsigned own;
    if (threadIdx.x == 0) own = blockIdx.x;
    for (unsigned round = 1; round <= args.n; round++) {
        if (threadIdx.x == 0) {
            atomicAdd(args.data, 1);
            while (__ldcg(args.data) < round * gridDim.x) __nanosleep(20);
        }
        __syncthreads();
    }
    if (threadIdx.x == 40) args.data[1 + blockIdx.x] = own;
}

KERNEL(append) {
    if (threadIdx.x == 0) args.data[0] = args.data[0] * 10 + args.n;
}

KERNEL(narrow) {
    unsigned *word = args.data + blockIdx.x * THREADS + threadIdx.x;
    *word = __float_as_uint(half_to_float(float_to_half(__uint_as_float(*word))));
}

KERNEL(bytes) {
    // Every row of a is 4, -3, 2, -1 over and over, and every column of b starts with 8, 7, -6, 5 four times.
    int dots[4] = {100, 100, 100, 100};
    mma_i8(dots, uint4{0xff02fd04, 0xff02fd04, 0xff02fd04, 0xff02fd04}, 0x05fa0708, 0);
    args.data[0] = dots[0];
    args.data[1] = __byte_perm(0x33221100, 0x77665544, 0x1742);
}

// Block 0 returns, or faults, and leaves the others waiting for it.
KERNEL(meet_nobody) {
    if (blockIdx.x == 0) args.data[1] = __ldg((const uint2 *)(args.data + args.n)).x;
    else if (threadIdx.x == 0)
        while (!__ldcg(args.data)) __nanosleep(20);
}

KERNEL(shuffle_from_the_dead) { if (threadIdx.x < 31) args.data[0] = __shfl_sync(~0u, 1, 31); }

KERNEL(half_warp) {
    if (threadIdx.x >= 16) return;
    unsigned sum = threadIdx.x;
    for (int bits = 1; bits < 4; bits *= 2) sum += __shfl_xor_sync(0xffff, sum, bits);
    args.data[threadIdx.x] = sum;
}
