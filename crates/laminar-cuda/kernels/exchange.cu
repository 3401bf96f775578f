// Both ends of an exchange between the ranks of a tensor parallel model. A block takes a row.

// Rows of f32, and *parts* of them in the exchange area, as f32 or bf16.
struct Parts {
    u8* rows;
    u8* parts;
    // Bytes from one row to the next; values in a row, in a row of a part, and in a part.
    u64 stride, width, padded, size;
    u64 count, is_bf16;

    INLINE float* row() const { return (float*)(rows + blockIdx.x * stride); }

    INLINE float load(u32 part, u32 k) const {
        u64 at = part * size + blockIdx.x * padded + k;
        return is_bf16 ? __uint_as_float(u32(((const u16*)parts)[at]) << 16) : ((const float*)parts)[at];
    }

    INLINE void store(u8* to, u32 part, u32 k, float value) const {
        u64 at = part * size + blockIdx.x * padded + k;
        if (is_bf16) ((u16*)to)[at] = u16(pack_bf16(value, 0));
        else ((float*)to)[at] = value;
    }

    // Column k of the sum of `count` parts, which are added in rank order.
    INLINE float sum(u32 k) const {
        float total = load(0, k);
        for (u32 part = 1; part < count; part++) total += load(part, k);
        return total;
    }
};

// Cuts the rows into parts, by columns.
KERNEL lay_parts(Parts job) {
    EACH(k, job.width) job.store(job.parts, k / u32(job.padded), k % u32(job.padded), job.row()[k]);
}

// The reverse.
KERNEL join_parts(Parts job) {
    EACH(k, job.width) job.row()[k] = job.load(k / u32(job.padded), k % u32(job.padded));
}

// Sets the rows to the sum of the parts.
KERNEL sum_into_rows(Parts job) {
    EACH(k, job.width) job.row()[k] = job.sum(k);
}

// Writes that sum as one more part, at `rows`.
KERNEL sum_into_part(Parts job) {
    EACH(k, job.width) job.store(job.rows, 0, k, job.sum(k));
}
