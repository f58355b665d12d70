// Starts llama.cpp through inner modules of the pinned node-llama-cpp. Its public `getLlama` and `loadModel` spend
// seconds on a self-test in a forked process, two simulated loads of the model, and parsing its vocabulary.
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import type { Json } from '../../lib/json/json.ts'
import type { LibraryInstallation } from './install.ts'
import type { LlamaEngine, LlamaLibrary } from './library.ts'

export interface EngineModules {
  library: LlamaLibrary
  engine: LlamaEngine
}

interface ReadOffset {
  offset: number
}

interface GgufParser {
  _fileReader: { _buffer: Buffer; ensureHasByteRange(offset: number, length: number): Promise<void> | undefined }
  _readGgufValue(type: number, offset: ReadOffset): unknown
}

interface InternalExports {
  GgufV2Parser: { prototype: GgufParser }
  Llama: { _create(options: Json): Promise<LlamaEngine> }
  GgufInsights: { prototype: { _resolveSimulatorSource(): Promise<null> } }
  defaultLlamaVramPadding: unknown
  defaultLlamaRamPadding: unknown
}

const GGUF_STRING_TYPE = 8
const GGUF_ARRAY_TYPE = 9

/** Parses arrays of strings in a plain loop. A vocabulary with its merges has about 400,000 strings. */
function patchGgufParser(prototype: GgufParser): void {
  const readValue = prototype._readGgufValue

  async function readArray(parser: GgufParser, position: ReadOffset): Promise<unknown> {
    const reader = parser._fileReader
    // The header is the element type in 4 bytes and the count in 8. Each string starts with its length in 8 bytes.
    await reader.ensureHasByteRange(position.offset, 12)
    if (reader._buffer.readUInt32LE(position.offset) !== GGUF_STRING_TYPE)
      return readValue.call(parser, GGUF_ARRAY_TYPE, position)
    const stringCount = reader._buffer.readUInt32LE(position.offset + 4)
    const strings: string[] = []
    let offset = position.offset + 12
    while (strings.length < stringCount) {
      const start = offset + 8
      if (start > reader._buffer.length) await reader.ensureHasByteRange(offset, 8)
      const length = reader._buffer.readUInt32LE(offset)
      offset = start + length
      if (offset > reader._buffer.length) await reader.ensureHasByteRange(start, length)
      strings.push(reader._buffer.toString('utf8', start, offset))
    }
    position.offset = offset
    return strings
  }

  prototype._readGgufValue = function (type, position) {
    return type === GGUF_ARRAY_TYPE ? readArray(this, position) : readValue.call(this, type, position)
  }
}

export async function startEngine({ importModule, binaryDirectory }: LibraryInstallation): Promise<EngineModules> {
  const library = (await importModule('index.js')) as LlamaLibrary & InternalExports
  const defaults = (await importModule('bindings/getLlama.js')) as InternalExports
  const { GgufV2Parser } = (await importModule('gguf/parser/GgufV2Parser.js')) as InternalExports
  patchGgufParser(GgufV2Parser.prototype)
  // Without a source to simulate, the library estimates the memory use from the tensor sizes.
  library.GgufInsights.prototype._resolveSimulatorSource = async () => null
  const bindingPath = join(binaryDirectory, 'llama-addon.node')
  const engine = await library.Llama._create({
    bindings: createRequire(__filename)(bindingPath),
    bindingPath,
    buildType: 'prebuilt',
    buildMetadata: JSON.parse(readFileSync(join(binaryDirectory, '_nlcBuildMetadata.json'), 'utf8')),
    logLevel: 'disabled',
    logger: () => {},
    vramPadding: defaults.defaultLlamaVramPadding,
    ramPadding: defaults.defaultLlamaRamPadding,
    tempDir: false,
  })
  return { library, engine }
}
