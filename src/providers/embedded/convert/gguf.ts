// Encodes a GGUF version 3 header: the metadata and the tensor offsets.

const GGUF_VERSION = 3
const ALIGNMENT_BYTES = 32
const VALUE_TYPES = { uint32: 4, int32: 5, float32: 6, boolean: 7, string: 8, array: 9 }

export const TENSOR_TYPES = {
  F32: { id: 0, blockLength: 1, blockBytes: 4 },
  Q8_0: { id: 8, blockLength: 32, blockBytes: 34 },
}
export type TensorType = keyof typeof TENSOR_TYPES

/** A `number` is encoded as uint32. */
export type MetadataValue = string | boolean | number | { float: number } | string[] | Int32Array
export type GgufMetadata = Record<string, MetadataValue | undefined>

export interface TensorInfo {
  name: string
  /** Dimensions in row-major order, as in safetensors. */
  shape: number[]
  type: TensorType
}

const alignSize = (bytes: number): number => Math.ceil(bytes / ALIGNMENT_BYTES) * ALIGNMENT_BYTES

export const countElements = (shape: number[]): number => shape.reduce((product, size) => product * size, 1)

export const getTensorByteLength = (elementCount: number, type: TensorType): number =>
  (elementCount / TENSOR_TYPES[type].blockLength) * TENSOR_TYPES[type].blockBytes

const toBuffer = (array: { buffer: ArrayBufferLike }): Buffer => Buffer.from(array.buffer)
const encodeUint32 = (value: number): Buffer => toBuffer(Uint32Array.of(value))
const encodeUint64 = (value: number): Buffer => toBuffer(BigUint64Array.of(BigInt(value)))

function encodeString(text: string): Buffer {
  const bytes = Buffer.allocUnsafe(8 + Buffer.byteLength(text))
  bytes.writeBigUInt64LE(BigInt(bytes.length - 8))
  bytes.write(text, 8)
  return bytes
}

function encodeTypedValue(value: MetadataValue): Buffer[] {
  const encodeArrayHeader = (type: number, length: number): Buffer[] => [
    encodeUint32(VALUE_TYPES.array),
    encodeUint32(type),
    encodeUint64(length),
  ]
  if (typeof value === 'string') return [encodeUint32(VALUE_TYPES.string), encodeString(value)]
  if (typeof value === 'boolean') return [encodeUint32(VALUE_TYPES.boolean), Buffer.of(Number(value))]
  if (typeof value === 'number') return [encodeUint32(VALUE_TYPES.uint32), encodeUint32(value)]
  if (value instanceof Int32Array) return [...encodeArrayHeader(VALUE_TYPES.int32, value.length), toBuffer(value)]
  if (Array.isArray(value))
    return [...encodeArrayHeader(VALUE_TYPES.string, value.length), Buffer.concat(value.map(encodeString))]
  return [encodeUint32(VALUE_TYPES.float32), toBuffer(Float32Array.of(value.float))]
}

export interface GgufLayout {
  header: Buffer
  /** The byte offset of each tensor's data from the start of the file. */
  positions: number[]
  bytes: number
}

export function computeGgufLayout(metadata: GgufMetadata, tensors: TensorInfo[]): GgufLayout {
  const entries = Object.entries(metadata).flatMap(([key, value]) =>
    value === undefined ? [] : Buffer.concat([encodeString(key), ...encodeTypedValue(value)]),
  )
  const parts = [
    Buffer.from('GGUF'),
    encodeUint32(GGUF_VERSION),
    encodeUint64(tensors.length),
    encodeUint64(entries.length),
    ...entries,
  ]
  const offsets: number[] = []
  let endOffset = 0
  for (const { name, shape, type } of tensors) {
    const sizes = shape.toReversed().map(encodeUint64)
    parts.push(
      encodeString(name),
      encodeUint32(shape.length),
      ...sizes,
      encodeUint32(TENSOR_TYPES[type].id),
      encodeUint64(endOffset),
    )
    offsets.push(endOffset)
    endOffset += alignSize(getTensorByteLength(countElements(shape), type))
  }
  const unpaddedHeader = Buffer.concat(parts)
  const header = Buffer.concat([unpaddedHeader], alignSize(unpaddedHeader.length))
  return { header, positions: offsets.map((offset) => header.length + offset), bytes: header.length + endOffset }
}
