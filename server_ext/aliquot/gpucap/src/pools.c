/* Stream-ordered allocation.

   A pool keeps what is freed, up to its release threshold, and neighbours cannot use that. So it
   is the pool that is charged, for what it has reserved, and not each allocation. */
#include "charging.h"

#include <stdlib.h>

struct pool {
    CUmemoryPool handle; /* NULL once destroyed. Its allocations may outlive it. */
    bool is_being_destroyed;
    struct device *device;
    uint64_t used, threshold;
    uint64_t charged, leaving;
    struct pool *next;
};

/* Held during our own questions to the driver, so that no pool is destroyed under them, but never
   during a call of the program's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *pools;

static void forget_pools(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (struct pool *pool = pools; pool; pool = pool->next)
        *pool = (struct pool){.next = pool->next};
}
IN_FORKED_CHILD(forget_pools)

/* The next four need the lock. */

static struct pool *find(CUmemoryPool handle) {
    struct pool *pool = pools;
    while (pool && (pool->handle != handle || pool->is_being_destroyed || (!handle && pool->used)))
        pool = pool->next;
    return pool;
}

/* Charges the pool for what is used, or for `kept` if that is more. */
static bool charge_for(struct pool *pool, uint64_t kept) {
    struct ledger *ledger = &pool->device->ledger;
    uint64_t target = larger(pool->used, kept);
    bool fits = target <= pool->charged || ledger_charge(ledger, target - pool->charged);
    uint64_t charged = fits ? target : pool->charged;
    /* The driver gives back what is over the threshold at the next synchronisation. */
    uint64_t leaving = charged - smaller(charged, larger(pool->used, pool->threshold));
    if (leaving != pool->leaving) {
        ledger->own->leaving += leaving - pool->leaving;
        pool->leaving = leaving;
    }
    ledger_credit(ledger, pool->charged - smaller(pool->charged, charged));
    pool->charged = charged;
    return fits;
}

static bool charge_for_reserved(struct pool *pool) {
    uint64_t reserved = 0;
    if (pool->is_being_destroyed)
        return true;
    if (pool->handle)
        CALL_ASIDE(cuMemPoolGetAttribute, pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                   &reserved);
    return charge_for(pool, reserved);
}

/* We do not see synchronisations, so we ask what they have given back. That replaces what was
   measured from outside, for the sake of other processes while this one was idle. */
static void review(struct device *device) {
    struct slot *own = device->ledger.own;
    if (own && own->unseen < 0)
        own->unseen = 0;
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->device == device && pool->leaving)
            charge_for_reserved(pool);
}

void pools_review(struct device *device) {
    pthread_mutex_lock(&lock);
    review(device);
    pthread_mutex_unlock(&lock);
}

/* The pool with this handle. One that is new to us is entered, if `device` is given. */
static struct pool *pool_on(struct device *device, CUmemoryPool handle) {
    if (!handle)
        return NULL;
    pthread_mutex_lock(&lock);
    struct pool *pool = find(handle);
    if (!pool && device) {
        if (!(pool = find(NULL)) && (pool = malloc(sizeof *pool))) {
            pool->next = pools;
            pools = pool;
        }
        if (pool)
            *pool = (struct pool){.handle = handle, .device = device, .next = pool->next};
    }
    pthread_mutex_unlock(&lock);
    return pool;
}

/* NULL for a pool of the host's memory. */
static struct pool *pool_by_handle(CUmemoryPool handle) {
    struct pool *pool = pool_on(NULL, handle);
    int count = 0;
    if (!pool)
        CALL(cuDeviceGetCount, &count);
    for (CUdevice ordinal = 0; !pool && ordinal < count; ordinal++) {
        CUmemoryPool default_pool = NULL;
        CALL_ASIDE(cuDeviceGetDefaultMemPool, &default_pool, ordinal);
        if (default_pool == handle)
            pool = pool_on(device_by_ordinal(ordinal), handle);
    }
    return pool;
}

/* What is allocated during a capture belongs to the graph, and is charged with it. */
static bool is_capturing(CUstream stream) {
    int status;
    return CALL(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static struct pool *pool_of_stream(CUstream stream) {
    struct device *device = device_of_stream(stream);
    CUmemoryPool handle = NULL;
    if (device)
        CALL_ASIDE(cuDeviceGetMemPool, &handle, device->ordinal);
    return pool_on(device, handle);
}

void pools_trim(struct device *device) {
    pthread_mutex_lock(&lock);
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->device == device && pool->handle && !pool->is_being_destroyed) {
            CALL_ASIDE(cuMemPoolTrimTo, pool->handle, 0);
            charge_for_reserved(pool);
        }
    pthread_mutex_unlock(&lock);
}

void pool_free(struct pool *pool, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    pool->used -= bytes;
    charge_for(pool, pool->handle ? pool->charged : 0);
    pthread_mutex_unlock(&lock);
}

/* Counts `bytes` more as used, if the share has room for them and for all that is reserved. */
static bool try_growing(struct pool *pool, uint64_t bytes) {
    struct slot *own = pool->device->ledger.own;
    pthread_mutex_lock(&lock);
    if (own && own->unseen < 0)
        review(pool->device);
    pool->used += bytes;
    bool fits = bytes ? charge_for(pool, pool->charged) : charge_for_reserved(pool);
    if (!fits)
        pool->used -= bytes;
    pthread_mutex_unlock(&lock);
    return fits;
}

static bool grow(struct pool *pool, uint64_t bytes) {
    if (try_growing(pool, bytes))
        return true;
    reclaim(pool->device);
    return try_growing(pool, bytes);
}

/* `handle` is NULL for the stream's own pool. */
static CUresult allocate(CUdeviceptr *pointer, size_t size, CUmemoryPool handle, CUstream stream) {
    struct pool *pool = NULL;
    if (size && !is_capturing(stream))
        pool = handle ? pool_by_handle(handle) : pool_of_stream(stream);
    uint64_t bytes = round_up(size, ALIGNMENT_BYTES);
    if (pool && !grow(pool, bytes)) {
        explain_refusal(pool->device, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    CUresult result = handle ? CALL(cuMemAllocFromPoolAsync, pointer, size, handle, stream)
                             : CALL(cuMemAllocAsync, pointer, size, stream);
    if (!pool)
        return result;
    /* Only now do we learn whether the pool could use what it had cached. */
    if (result == CUDA_SUCCESS && !grow(pool, 0)) {
        /* The pool has grown past the share, and can shrink only once the stream has caught up. */
        CALL(cuMemFreeAsync, *pointer, stream);
        CALL_ASIDE(cuStreamSynchronize, stream);
        explain_refusal(pool->device, bytes);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result == CUDA_SUCCESS) {
        holding_add(
            (struct holding){.kind = POINTER, .key = *pointer, .bytes = bytes, .pool = pool});
    } else {
        pool_free(pool, bytes);
        pools_trim(pool->device);
    }
    return result;
}

/* The `_ptsz` variants differ only in what the null stream means. */
static CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t size, CUstream stream) {
    return allocate(pointer, size, NULL, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t size, CUstream stream) {
    return allocate(pointer, size, NULL, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t size, CUmemoryPool handle,
                                 CUstream stream) {
    return handle ? allocate(pointer, size, handle, stream)
                  : CALL(cuMemAllocFromPoolAsync, pointer, size, handle, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t size, CUmemoryPool handle,
                                      CUstream stream) {
    return cuMemAllocFromPoolAsync(pointer, size, handle, per_thread(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *kind) {
    CUresult result = CALL(cuMemPoolCreate, handle, kind);
    if (result == CUDA_SUCCESS)
        pool_on(device_at(kind->location, kind->allocType), *handle);
    return result;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *handle, CUmemLocation *location, int type) {
    CUresult result = CALL(cuMemGetDefaultMemPool, handle, location, type);
    if (result == CUDA_SUCCESS && location)
        pool_on(device_at(*location, type), *handle);
    return result;
}

CUresult cuMemGetMemPool(CUmemoryPool *handle, CUmemLocation *location, int type) {
    CUresult result = CALL(cuMemGetMemPool, handle, location, type);
    if (result == CUDA_SUCCESS && location)
        pool_on(device_at(*location, type), *handle);
    return result;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, int attribute, void *value) {
    CUresult result = CALL(cuMemPoolSetAttribute, handle, attribute, value);
    bool is_threshold = result == CUDA_SUCCESS && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    struct pool *pool = is_threshold ? pool_by_handle(handle) : NULL;
    if (pool) {
        pthread_mutex_lock(&lock);
        pool->threshold = *(uint64_t *)value;
        pthread_mutex_unlock(&lock);
        pool_free(pool, 0);
    }
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t kept) {
    CUresult result = CALL(cuMemPoolTrimTo, handle, kept);
    struct pool *pool = pool_on(NULL, handle);
    if (pool)
        try_growing(pool, 0);
    return result;
}

/* Forgotten before the call, after which the driver may give the handle to a new pool. It stays
   charged until we know the result, since a default pool cannot be destroyed. */
CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    pthread_mutex_lock(&lock);
    struct pool *pool = handle ? find(handle) : NULL;
    if (pool)
        pool->is_being_destroyed = true;
    pthread_mutex_unlock(&lock);

    CUresult result = CALL(cuMemPoolDestroy, handle);
    if (!pool)
        return result;
    pthread_mutex_lock(&lock);
    pool->is_being_destroyed = false;
    if (result == CUDA_SUCCESS) {
        pool->handle = NULL;
        pool->threshold = 0;
        charge_for(pool, 0);
    }
    pthread_mutex_unlock(&lock);
    return result;
}
