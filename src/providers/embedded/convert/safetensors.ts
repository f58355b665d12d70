// Lists the tensors in a model's safetensors files, reading only the headers.
import { isObject, type Json, tryParseJson } from '../../../lib/json/json.ts'
import { countElements } from './gguf.ts'
import { BYTES_PER_ELEMENT, type NumberFormat } from './quantize.ts'
import type { ModelSource, WeightsFile } from './sources.ts'

const MAX_HEADER_BYTES = 16 * 2 ** 20

export interface SourceTensor {
  name: string
  shape: number[]
  format: NumberFormat
  file: WeightsFile
  /** The byte offset of the tensor data in `file`. */
  position: number
}

interface HeaderEntry {
  dtype: string
  shape: number[]
  data_offsets: [start: number, end: number]
}

/** Returns the parsed JSON object, or `undefined` if `file` does not exist. */
export async function readSourceJson(source: ModelSource, file: string): Promise<Json | undefined> {
  const text = await source.readText(file)
  const fields = text === undefined ? undefined : tryParseJson(text)
  if (text !== undefined && !isObject(fields)) throw new Error(`${file} is not a JSON object`)
  return fields as Json | undefined
}

async function readTensorHeader(source: ModelSource, name: string): Promise<SourceTensor[]> {
  const file = /^\w[\w.+-]*$/.test(name) ? await source.openWeights(name) : undefined
  if (!file) throw new Error(`${name} not found. Only weights in safetensors format are supported`)
  const corruptFileError = new Error(
    `${name} is truncated or not in safetensors format. In a git clone, run "git lfs pull"`,
  )
  const headerEnd = file.bytes < 8 ? Number.NaN : 8 + Number((await file.readPrefix(8)).readBigUInt64LE())
  if (!(headerEnd <= Math.min(file.bytes, MAX_HEADER_BYTES))) throw corruptFileError
  const header = tryParseJson((await file.readPrefix(headerEnd)).toString('utf8', 8))
  if (!isObject(header)) throw corruptFileError

  const { __metadata__: _, ...entries } = header
  return Object.entries(entries as Record<string, HeaderEntry>).map(([tensor, { dtype, shape, data_offsets }]) => {
    if (!Object.hasOwn(BYTES_PER_ELEMENT, dtype)) {
      throw new Error(`unsupported dtype ${dtype} for ${tensor}. Expected BF16, F16 or F32. Use the unquantized model`)
    }
    const format = dtype as NumberFormat
    const [start, end] = data_offsets
    if (end - start !== countElements(shape) * BYTES_PER_ELEMENT[format] || headerEnd + end > file.bytes)
      throw corruptFileError
    return { name: tensor, shape, format, file, position: headerEnd + start }
  })
}

/** Returns the tensors sorted by file name, then by offset. */
export async function listTensors(source: ModelSource): Promise<SourceTensor[]> {
  const index = await readSourceJson(source, 'model.safetensors.index.json')
  const files = index ? new Set(Object.values(index.weight_map ?? {}).map(String)) : ['model.safetensors']
  const lists = await Promise.all([...files].sort().map((name) => readTensorHeader(source, name)))
  return lists.flatMap((tensors) => tensors.sort((a, b) => a.position - b.position))
}
