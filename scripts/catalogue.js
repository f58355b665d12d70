// node scripts/catalogue.js [VERSION]: generates catalogue/ from the model data in `SOURCE_PACKAGE`.
import { execFileSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

const SOURCE_PACKAGE = '@earendil-works/pi-ai'
/** Maps each vendor name to its name in the source package. */
const VENDORS = {
  anthropic: 'anthropic',
  openai: 'openai',
  gemini: 'google',
  deepseek: 'deepseek',
  groq: 'groq',
  mistral: 'mistral',
  xai: 'xai',
  openrouter: 'openrouter',
  opencode: 'opencode',
  azure: 'azure',
  bedrock: 'amazon-bedrock',
}
const APIS = { 'anthropic-messages': 'anthropic', 'openai-responses': 'responses', 'openai-completions': 'chat' }
const DEFAULT_THINKING_LEVELS = ['off', 'minimal', 'low', 'medium', 'high']
/** Price multipliers that differ from the defaults in src/providers/prices.ts. The source has them only in code. */
const SERVICE_TIERS_BY_MODEL = { 'gpt-5.5': { priority: 2.5, fast: 2.5 } }
/** A model is omitted from this many days before its shutdown, because a release outlives its catalog. */
const SHUTDOWN_MARGIN_DAYS = 30
const outputDirectory = join(import.meta.dirname, '../catalogue')

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'))

/** The source nests its models by protocol. */
const flattenModels = (value) => ('id' in value ? [value] : Object.values(value).flatMap(flattenModels))

/** In the source, a cache price of 0 means that the price is absent. */
function toRates({ input, output, cacheRead, cacheWrite }) {
  const roundPrice = (dollars) => Number(dollars.toPrecision(6))
  return {
    input: roundPrice(input),
    output: roundPrice(output),
    cached: cacheRead ? roundPrice(cacheRead) : undefined,
    cacheWrite: cacheWrite ? roundPrice(cacheWrite) : undefined,
  }
}

function extractPrice({ id, cost }) {
  // A router model has no fixed price, so 0 means unknown unless the ID has a "free" suffix.
  if (!(cost.input > 0) && !/[:-]free$/.test(id)) return undefined
  const tiers = cost.tiers?.map((tier) => ({ above: tier.inputTokensAbove, ...toRates(tier) }))
  return { ...toRates(cost), tiers }
}

/** In `levelMap`, `null` disables a default level. `xhigh` and `max` are supported only if listed. */
function listThinkingLevels({ reasoning, thinkingLevelMap: levelMap = {} }) {
  if (!reasoning) return []
  return [
    ...DEFAULT_THINKING_LEVELS.filter((level) => levelMap[level] !== null),
    ...['xhigh', 'max'].filter((level) => levelMap[level]),
  ]
}

/** OpenAI's SDK lists the announced shutdown dates in a comment. Other hosts of its models have their own schedules. */
function listExpiringOpenAIModels() {
  const declarations = readFileSync(join(import.meta.dirname, '../node_modules/openai/resources/shared.d.ts'), 'utf8')
  const cutoffTime = Date.now() + SHUTDOWN_MARGIN_DAYS * 86_400_000
  const announcements = [
    ...declarations.replaceAll(/\s*\n \*\s*/g, ' ').matchAll(/- ([^:]+): Announced shutdown date: ([\d-]+)/g),
  ]
  if (announcements.length === 0) throw new Error('No shutdown dates found in the openai package.')
  return announcements
    .filter(([, , date]) => Date.parse(date) < cutoffTime)
    .flatMap(([, names]) => [...names.matchAll(/"([^"]+)"/g)].map(([, name]) => name))
}

function isSupported({ id, api }, vendor) {
  // Only the Anthropic Messages protocol is supported on Bedrock.
  if (vendor === 'bedrock') return id.includes('anthropic.')
  return vendor !== 'opencode' || api in APIS
}

/** The source flags only OpenAI's own endpoint. Elsewhere, the same models are those with a cache write price. */
const supportsBreakpoints = ({ id, cost, compat }) =>
  Boolean(compat?.supportsExplicitPromptCacheMode || (/^(~?openai\/)?gpt-/.test(id) && cost.cacheWrite > 0))

function toModelInfo(model, vendor, anthropicModels) {
  // Only the Anthropic model list specifies how thinking is configured for each Claude model.
  const claude = anthropicModels.findLast(({ id }) => model.id.includes(id))
  return {
    window: model.contextWindow,
    output: model.maxTokens,
    price: extractPrice(model),
    images: model.input.includes('image'),
    thinking: listThinkingLevels(model).join(' '),
    needsBudget: (vendor !== 'openrouter' && claude && !claude.compat?.forceAdaptiveThinking) || undefined,
    takesBreakpoints: supportsBreakpoints(model) || undefined,
    serviceTiers: SERVICE_TIERS_BY_MODEL[model.id],
    api: vendor === 'opencode' || vendor === 'azure' ? APIS[model.api] : undefined,
  }
}

const temporaryDirectory = mkdtempSync(join(tmpdir(), 'chat-catalogue-'))
try {
  const runCommand = (command, ...args) =>
    execFileSync(command, args, { cwd: temporaryDirectory, encoding: 'utf8' }).trim()
  runCommand('tar', 'xzf', runCommand('npm', 'pack', '--silent', `${SOURCE_PACKAGE}@${process.argv[2] ?? 'latest'}`))
  const dataDirectory = join(temporaryDirectory, 'package/dist/providers/data')
  const readChatModels = (name) =>
    flattenModels(readJson(join(dataDirectory, `${name}.json`))).filter(({ type }) => type === 'chat')
  const anthropicModels = readChatModels('anthropic').sort((a, b) => a.id.length - b.id.length)

  mkdirSync(outputDirectory, { recursive: true })
  for (const [vendor, name] of Object.entries(VENDORS)) {
    const expiringModels = vendor === 'openai' ? listExpiringOpenAIModels() : []
    const models = readChatModels(name).filter(
      (model) => isSupported(model, vendor) && !expiringModels.includes(model.id),
    )
    const lines = models.map(
      (model) => `${JSON.stringify(model.id)}:${JSON.stringify(toModelInfo(model, vendor, anthropicModels))}`,
    )
    writeFileSync(join(outputDirectory, `${vendor}.json`), `{\n${lines.sort().join(',\n')}\n}\n`)
  }

  const { version, license, author } = readJson(join(temporaryDirectory, 'package/package.json'))
  const date = readJson(join(dataDirectory, '.manifest.json')).generatedAt.slice(0, 10)
  const attribution = { source: SOURCE_PACKAGE, version, license, author, date }
  writeFileSync(join(outputDirectory, 'source.json'), `${JSON.stringify(attribution, null, 2)}\n`)
} finally {
  rmSync(temporaryDirectory, { recursive: true })
}
