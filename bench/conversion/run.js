// node bench/conversion/run.js OWNER/REPO|DIRECTORY CONVERTED.gguf
// Compares a conversion with `transformers`, which must be installed for PYTHON. Run the embedded model once first.
import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { availableParallelism, homedir } from 'node:os'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'

const MIN_AGREEMENT_RATIO = 0.95
const [sourceModel, modelPath] = process.argv.slice(2)
const text = readFileSync(join(import.meta.dirname, 'text.txt'), 'utf8')
const script = join(import.meta.dirname, 'reference.py')
const reference = JSON.parse(execFileSync(process.env.PYTHON ?? 'python3', [script, sourceModel], { input: text }))

const cacheDirectory = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'chat')
const libraryDirectoryName = readdirSync(cacheDirectory).findLast((name) => name.startsWith('node-llama-cpp-'))
const library = await createRequire(import.meta.url)(join(cacheDirectory, libraryDirectoryName, 'import.cjs'))(
  'index.js',
)
const model = await (await library.getLlama({ build: 'never', logLevel: 'disabled' })).loadModel({ modelPath })
const context = await model.createContext({ contextSize: 2048, threads: availableParallelism() })

const hasSameIds = isDeepStrictEqual(model.tokenize(text), reference.ids)
const greedyOptions = { generateNext: { token: true, options: { temperature: 0 } } }
const outputs = await context.getSequence().controlledEvaluate(reference.ids.map((id) => [id, greedyOptions]))
const matchCount = outputs.filter(({ next }, index) => next.token === reference.following[index]).length
const agreementRatio = matchCount / reference.ids.length
console.log(`token ids: ${hasSameIds ? 'the same' : 'DIFFERENT'}`)
console.log(
  `next token: the same in ${matchCount} of ${reference.ids.length} positions (${(100 * agreementRatio).toFixed(1)}%)`,
)
process.exit(hasSameIds && agreementRatio >= MIN_AGREEMENT_RATIO ? 0 : 1)
