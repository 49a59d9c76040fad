#ifndef BESRA_DTYPE_H
#define BESRA_DTYPE_H

/* Element types, with the values of besra::DType. A BESRA_BOOL is one byte, 0 or 1. */
typedef enum besra_dtype {
  BESRA_F32 = 0,
  BESRA_F16 = 1,
  BESRA_BF16 = 2,
  BESRA_F64 = 3,
  BESRA_I8 = 4,
  BESRA_U8 = 5,
  BESRA_I16 = 6,
  BESRA_U16 = 7,
  BESRA_I32 = 8,
  BESRA_U32 = 9,
  BESRA_I64 = 10,
  BESRA_U64 = 11,
  BESRA_BOOL = 12
} besra_dtype;

#endif
