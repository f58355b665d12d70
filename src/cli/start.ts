// The CLI entry point. Caches V8 bytecode, because compiling the bundles takes a third of a short run.
import { readFileSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { Script } from 'node:vm'
import { paths } from '../lib/files/app-paths.ts'
import { readCacheFile, writeCacheFile } from '../lib/files/cache.ts'
import { V8_FLAGS_CHANGED } from '../lib/runtime/runtime.ts'

/** Omitted from the cache path, so that the cache of a new build replaces that of the old one. */
const CHUNK_HASH_PATTERN = /\.[\w-]{8}(?=\.cjs$)/

// V8 compiles functions lazily, so caches are written at exit. A cache miss for one bundle implies new code paths in
// the others, so all caches are rewritten. They are also rewritten in a random 1 of 32 runs.
let shouldWriteCaches = Math.random() < 1 / 32
const cacheWriters: (() => void)[] = []
process.once('exit', () => {
  // V8 would reject bytecode that was serialized under other flags in the next run.
  if (shouldWriteCaches && !(V8_FLAGS_CHANGED in globalThis)) for (const writeCache of cacheWriters) writeCache()
})

// V8 does not verify cached bytecode and crashes if it is corrupt, so `readCacheFile` must detect corruption.
function readCodeCache(cachePath: string, fingerprint: Buffer): Buffer | undefined {
  const cacheEntry = readCacheFile(cachePath)
  return cacheEntry?.subarray(0, fingerprint.length).equals(fingerprint)
    ? cacheEntry.subarray(fingerprint.length)
    : undefined
}

function loadWithCodeCache(module: NodeJS.Module, path: string): void {
  const { ino, size, ctimeMs } = statSync(path)
  const fingerprint = Buffer.from(`${ino} ${size} ${ctimeMs}`.padEnd(128))
  const cachePath = `${paths.cache}/code/${process.version}${path.replace(CHUNK_HASH_PATTERN, '')}`
  const cachedData = readCodeCache(cachePath, fingerprint)
  const source = `(function (exports, require, module, __filename, __dirname) {${readFileSync(path, 'latin1')}\n})`
  const script = new Script(source, { filename: path, cachedData })
  shouldWriteCaches ||= !cachedData || script.cachedDataRejected === true
  cacheWriters.push(() => writeCacheFile(cachePath, Buffer.concat([fingerprint, script.createCachedData()])))
  script.runInThisContext()(module.exports, module.require.bind(module), module, path, dirname(path))
}

const loadWithoutCache = require.extensions['.js']
require.extensions['.cjs'] = (module, path) =>
  path.startsWith(`${__dirname}/`) ? loadWithCodeCache(module, path) : loadWithoutCache?.(module, path)

module.require(join(__dirname, 'chat.cjs'))
