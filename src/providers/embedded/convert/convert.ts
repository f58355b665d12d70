// Converts a model's safetensors to one GGUF file, in chunks of a few megabytes. An interrupted conversion resumes.
import { createHash } from 'node:crypto'
import { renameSync, rmSync, statSync } from 'node:fs'
import { type FileHandle, open } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { createUsageError, Failure, getErrorCode, messageOf } from '../../../lib/errors.ts'
import { listDirectory, readOptionalFile } from '../../../lib/files/read.ts'
import { createPrivateDirectory, writePrivate } from '../../../lib/files/write.ts'
import type { ProgressOptions } from '../progress.ts'
import { checkDiskSpace, createProgressReporter, formatDecimalBytes } from '../progress.ts'
import { needsRowInterleaving, readArchitecture } from './architecture.ts'
import { computeGgufLayout, countElements, type GgufLayout, TENSOR_TYPES, type TensorInfo } from './gguf.ts'
import { BYTES_PER_ELEMENT, quantizeQ8, toFloats } from './quantize.ts'
import { listTensors, readSourceJson, type SourceTensor } from './safetensors.ts'
import type { ModelSource } from './sources.ts'
import { readTokenizer } from './tokenizer.ts'

const ELEMENTS_PER_CHUNK = 2 ** 20
const CHECKPOINT_INTERVAL_BYTES = 2 ** 28
const MOSTLY_Q8_0 = 7
/** Matches redundant tensors that some models store although they can be derived. */
const DERIVED_TENSOR_PATTERN = /rotary_emb\.inv_freq$|^lm_head\.weight$/

type Tensor = TensorInfo & { sourceTensor: SourceTensor }

interface ConversionPlan extends GgufLayout {
  tensors: Tensor[]
  headDimension: number
}

/** Reads only metadata, so that an unsupported model is rejected before its weights are downloaded. */
async function planConversion(source: ModelSource): Promise<ConversionPlan> {
  const config = await readSourceJson(source, 'config.json')
  if (!config && (await source.readText('adapter_config.json'))) {
    throw new Error('it contains only an adapter. Merge the adapter into its base model, and save the result')
  }
  if (!config) throw new Error('config.json not found')
  const { metadata, vocabularySize, headDimension, tensorNames } = readArchitecture(config)
  const [tokenizer, sourceTensors] = await Promise.all([
    readTokenizer(source, config, vocabularySize),
    listTensors(source),
  ])

  const unexpectedTensor = sourceTensors.find(
    ({ name }) => !tensorNames.has(name) && !DERIVED_TENSOR_PATTERN.test(name),
  )
  if (unexpectedTensor)
    throw new Error(`unexpected tensor ${unexpectedTensor.name} for architecture ${config.model_type}`)
  const missingName = tensorNames.keys().find((name) => !sourceTensors.some((tensor) => tensor.name === name))
  if (missingName) throw new Error(`required tensor ${missingName} is missing`)

  const tensors = sourceTensors.flatMap((tensor): Tensor[] => {
    const { shape } = tensor
    const name = tensorNames.get(tensor.name)
    const isBlockAligned = shape.length === 2 && (shape[1] as number) % TENSOR_TYPES.Q8_0.blockLength === 0
    return name ? [{ name, shape, type: isBlockAligned ? 'Q8_0' : 'F32', sourceTensor: tensor }] : []
  })
  const generalMetadata = { 'general.name': basename(source.name), 'general.file_type': MOSTLY_Q8_0 }
  return { ...computeGgufLayout({ ...metadata, ...generalMetadata, ...tokenizer }, tensors), tensors, headDimension }
}

/** Within each head, moves the rows of the first half to even indexes and those of the second half to odd indexes. */
function interleaveRows(floats: Float32Array, rowLength: number, headDimension: number): Float32Array {
  const interleavedFloats = new Float32Array(floats.length)
  for (let row = 0; row < floats.length / rowLength; row++) {
    const rowInHead = row % headDimension
    const sourceRow = row - rowInHead + (rowInHead >> 1) + (rowInHead % 2) * (headDimension / 2)
    interleavedFloats.set(floats.subarray(sourceRow * rowLength, (sourceRow + 1) * rowLength), row * rowLength)
  }
  return interleavedFloats
}

/** Yields `tensor` in GGUF encoding, in chunks aligned to attention heads. */
async function* convertTensor(tensor: Tensor, input: FileHandle, headDimension: number): AsyncGenerator<Uint8Array> {
  const { format, position } = tensor.sourceTensor
  const elementCount = countElements(tensor.shape)
  const rowLength = tensor.shape.at(-1) ?? 1
  const chunkLength = Math.ceil(ELEMENTS_PER_CHUNK / (rowLength * headDimension)) * rowLength * headDimension
  const buffer = Buffer.allocUnsafeSlow(Math.min(chunkLength, elementCount) * BYTES_PER_ELEMENT[format])
  for (let start = 0; start < elementCount; start += chunkLength) {
    const length = Math.min(chunkLength, elementCount - start) * BYTES_PER_ELEMENT[format]
    const { bytesRead } = await input.read(buffer, 0, length, position + start * BYTES_PER_ELEMENT[format])
    if (bytesRead < length)
      throw new Error(`the file containing tensor ${tensor.sourceTensor.name} changed during conversion`)
    const sourceFloats = toFloats(buffer.subarray(0, length), format)
    const floats = needsRowInterleaving(tensor.name)
      ? interleaveRows(sourceFloats, rowLength, headDimension)
      : sourceFloats
    yield tensor.type === 'Q8_0'
      ? quantizeQ8(floats)
      : new Uint8Array(floats.buffer, floats.byteOffset, floats.byteLength)
  }
}

function prepareConversion(
  source: ModelSource,
  plan: ConversionPlan,
  writtenBytes: number,
  workDirectory: string,
  options: ProgressOptions,
): void {
  const remainingTensors = plan.tensors.filter((_, index) => (plan.positions[index] as number) >= writtenBytes)
  const sizes = [...new Set(remainingTensors.map(({ sourceTensor }) => sourceTensor.file))].map(({ bytes }) => bytes)
  const downloadNotice = source.isRemote
    ? `downloading ${formatDecimalBytes(sizes.reduce((sum, bytes) => sum + bytes, 0))} and `
    : ''
  options.onNotice?.(
    `${source.name}: ${downloadNotice}converting it to ${formatDecimalBytes(plan.bytes)} in ${dirname(workDirectory)}, once.`,
  )
  // Each downloaded file is deleted before the next download, so only the largest counts toward the required space.
  const existingBytes = listDirectory(workDirectory).reduce(
    (sum, name) => sum + statSync(join(workDirectory, name)).size,
    0,
  )
  checkDiskSpace(workDirectory, plan.bytes + (source.isRemote ? Math.max(0, ...sizes) : 0) - existingBytes, source.name)
}

/** Writes the output sequentially. A checkpoint file records the number of bytes synced to disk. */
async function writeGgufFile(
  source: ModelSource,
  plan: ConversionPlan,
  workDirectory: string,
  options: ProgressOptions,
): Promise<string> {
  const { tensors, positions, header, headDimension } = plan
  const files = [...new Set(tensors.map(({ sourceTensor }) => sourceTensor.file))]
  const jobHash = createHash('sha256')
    .update(header)
    .update(files.map(({ version }) => version).join())
    .digest('hex')
  const [path, checkpointPath] = [join(workDirectory, 'output'), join(workDirectory, 'checkpoint')]
  const [previousJobHash, previousBytes] = readOptionalFile(checkpointPath)?.split(' ') ?? []
  const canResume =
    previousJobHash === jobHash && Number(previousBytes) <= (statSync(path, { throwIfNoEntry: false })?.size ?? 0)
  let syncedBytes = canResume ? Number(previousBytes) : 0
  prepareConversion(source, plan, syncedBytes, workDirectory, options)

  const reportProgress = createProgressReporter('Converting', plan.bytes, 'MB', options)
  const output = await open(path, 'a', 0o600)

  async function appendTensors(pendingTensors: Tensor[], input: FileHandle): Promise<void> {
    for (const tensor of pendingTensors) {
      const index = tensors.indexOf(tensor)
      let endOffset = positions[index] as number
      for await (const chunk of convertTensor(tensor, input, headDimension)) {
        options.signal.throwIfAborted()
        await output.appendFile(chunk)
        endOffset += chunk.length
        reportProgress(endOffset)
      }
      const nextOffset = positions[index + 1] ?? plan.bytes
      await output.appendFile(Buffer.alloc(nextOffset - endOffset))
      if (nextOffset - syncedBytes < CHECKPOINT_INTERVAL_BYTES && tensor !== pendingTensors.at(-1)) continue
      await output.datasync()
      writePrivate(checkpointPath, `${jobHash} ${nextOffset}`)
      syncedBytes = nextOffset
    }
  }

  try {
    await output.truncate(syncedBytes)
    if (syncedBytes === 0) await output.appendFile(header)
    for (const file of files) {
      const pendingTensors = tensors.filter(
        ({ sourceTensor }, index) => sourceTensor.file === file && (positions[index] as number) >= syncedBytes,
      )
      if (pendingTensors.length === 0) continue
      await file.withLocalFile(async (localPath) => {
        const input = await open(localPath)
        await appendTensors(pendingTensors, input).finally(() => input.close())
      })
    }
    return path
  } finally {
    await output.close()
  }
}

/** Stores downloads and partial output in the directory `${path}.work`, which is deleted on completion. */
export async function convertToGguf(source: ModelSource, path: string, options: ProgressOptions): Promise<undefined> {
  const workDirectory = `${path}.work`
  try {
    const plan = await planConversion(source)
    createPrivateDirectory(workDirectory)
    renameSync(await writeGgufFile(source, plan, workDirectory, options), path)
  } catch (error) {
    if (error instanceof Failure || options.signal.aborted) throw error
    if (getErrorCode(error))
      throw createUsageError(`Cannot convert ${source.name}: ${messageOf(error)}. The next run resumes.`)
    rmSync(workDirectory, { recursive: true, force: true })
    throw createUsageError(`Cannot use ${source.name}: ${messageOf(error)}.`)
  }
  rmSync(workDirectory, { recursive: true })
}
