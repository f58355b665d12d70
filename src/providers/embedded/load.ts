// Loads a model into this process and caches it.
import { createUsageError, messageOf } from '../../lib/errors.ts'
import { stamp } from '../../lib/files/read.ts'
import type { Endpoint } from '../../protocols/types.ts'
import { cacheContextWindows } from '../models.ts'
import { ResizableContext } from './context.ts'
import { patchDetokenizer } from './detokenize.ts'
import { type EngineModules, startEngine } from './engine.ts'
import { assertLibraryInstallable, ensureLibraryInstalled, LLAMA_LIBRARY_VERSION } from './install.ts'
import { KvCache } from './kv-cache.ts'
import type { LlamaEngine, LlamaLibrary, LlamaModel } from './library.ts'
import type { ProgressOptions } from './progress.ts'
import { resolveModelFile } from './weights.ts'

// Memory use grows with the context window, so the model's trained size may exceed a laptop's RAM.
const DEFAULT_CONTEXT_TOKENS = 16_384

export interface LoadedModel {
  name: string
  library: LlamaLibrary
  engine: LlamaEngine
  model: LlamaModel
  context: ResizableContext
  kvCache: KvCache
}

let engineModules: EngineModules | undefined
let loadedModel: LoadedModel | undefined

/** llama.cpp repacks the weights for most CPUs and formats, in which case mmap would double the memory use. */
const canMemoryMap = (path: string): boolean =>
  process.arch === 'x64' ? /q8_0\.gguf$/i.test(path) : process.platform === 'darwin'

export async function loadEmbeddedModel(
  name: string,
  endpoint: Endpoint,
  options: ProgressOptions,
): Promise<LoadedModel> {
  if (loadedModel?.name === name) return loadedModel
  assertLibraryInstallable()
  const modelPath = await resolveModelFile(name, options)
  const installation = await ensureLibraryInstalled(options)
  await loadedModel?.model.dispose()
  loadedModel = undefined
  options.onProgress?.('Loading')
  try {
    engineModules ??= await startEngine(installation)
    const { library, engine } = engineModules
    const model = await engine.loadModel({ modelPath, useMmap: canMemoryMap(modelPath), loadSignal: options.signal })
    patchDetokenizer(model)
    const contextWindow = Math.min(endpoint.contextWindow ?? DEFAULT_CONTEXT_TOKENS, model.trainContextSize)
    const context = new ResizableContext(model, contextWindow)
    cacheContextWindows(endpoint, { [name]: contextWindow })
    const kvCache = new KvCache(context, `${LLAMA_LIBRARY_VERSION} ${stamp(modelPath)}`)
    loadedModel = { name, library, engine, model, context, kvCache }
    return loadedModel
  } catch (error) {
    throw createUsageError(
      `Cannot load the model ${modelPath}: ${messageOf(error)}. Check that the file is complete and that enough memory is free.`,
    )
  }
}
