// Decodes the floating-point formats of safetensors, and quantizes to GGUF Q8_0 blocks.
import { getTensorByteLength, TENSOR_TYPES } from './gguf.ts'

export const BYTES_PER_ELEMENT = { F32: 4, F16: 2, BF16: 2 }
export type NumberFormat = keyof typeof BYTES_PER_ELEMENT

const MIN_NORMAL_FLOAT16 = 2 ** -14
const FLOAT16_INFINITY_BITS = 0x7c00
const float32Scratch = new Float32Array(1)
const float32ScratchBits = new Uint32Array(float32Scratch.buffer)

/** Returns the smallest float16 that is at least `value`. `value` must be non-negative. */
function roundUpToFloat16(value: number): number {
  if (value < MIN_NORMAL_FLOAT16) return Math.ceil((value / MIN_NORMAL_FLOAT16) * 1024)
  float32Scratch[0] = value
  // Converts the exponent bias from 127 to 15, and the mantissa from 23 bits to 10.
  return ((float32ScratchBits[0] as number) - (112 << 23) + 0x1fff) >>> 13
}

/** Every half-precision value, indexed by its bit pattern. */
const FLOAT16_TABLE = new Float32Array(
  new Float16Array(Uint16Array.from({ length: 2 ** 16 }, (_, bits) => bits).buffer),
)

/** `bytes.byteOffset` must be a multiple of 4. */
export function toFloats(bytes: Buffer, format: NumberFormat): Float32Array {
  const length = bytes.length / BYTES_PER_ELEMENT[format]
  if (format === 'F32') return new Float32Array(bytes.buffer, bytes.byteOffset, length)
  if (format === 'F16') return new Float32Array(new Float16Array(bytes.buffer, bytes.byteOffset, length))
  // A bfloat16 is the upper half of a float.
  const words = new Uint16Array(bytes.buffer, bytes.byteOffset, length)
  const bits = new Uint32Array(length)
  for (let index = 0; index < length; index++) bits[index] = (words[index] as number) << 16
  return new Float32Array(bits.buffer)
}

/** Encodes each block of 32 floats as one float16 scale followed by 32 signed bytes. */
export function quantizeQ8(floats: Float32Array): Uint8Array {
  const { blockLength } = TENSOR_TYPES.Q8_0
  const bytes = new Uint8Array(getTensorByteLength(floats.length, 'Q8_0'))
  const bits = new Int32Array(floats.buffer, floats.byteOffset, floats.length)
  let offset = 0
  for (let start = 0; start < floats.length; start += blockLength) {
    // With the sign bit cleared, floats have the same order as their bit patterns, and integer comparison is faster.
    let maxMagnitudeBits = 0
    for (let index = start; index < start + blockLength; index++) {
      maxMagnitudeBits = Math.max(maxMagnitudeBits, (bits[index] as number) & 0x7fffffff)
    }
    float32ScratchBits[0] = maxMagnitudeBits
    const scale = roundUpToFloat16((float32Scratch[0] as number) / 127)
    if (scale >= FLOAT16_INFINITY_BITS) throw new Error('a tensor contains Infinity, NaN or a value too large for Q8_0')
    const factor = scale ? 1 / (FLOAT16_TABLE[scale] as number) : 0
    bytes[offset++] = scale
    bytes[offset++] = scale >> 8
    // Adding 256.5 and truncating rounds to the nearest integer. The low byte is the two's complement value.
    for (let index = start; index < start + blockLength; index++) {
      bytes[offset++] = ((floats[index] as number) * factor + 256.5) | 0
    }
  }
  return bytes
}
