// node bench/bills.js [WORKLOAD…]: measures each candidate's cost on a mock provider that implements the documented
// cache rules. docs/performance.md describes the method.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createBilledScript, createBilling } from '../test/support/billing.js'
import { projectRoot } from '../test/support/fixture.js'
import { createToolCallReply, startProvider } from '../test/support/provider.js'
import { chat, writeFixtureFile } from './candidates.js'
import { configureAichat, configureCodex, configureLlm, configurePi, peers } from './peers.js'
import { convertCalls } from './server.js'

const MODELS = {
  anthropic: 'claude-sonnet-5-6',
  openai: 'gpt-6.1-terra',
  azure: 'gpt-6.1-terra',
  openrouter: 'openai/gpt-6.1-terra',
}
/** Peers are configured only for these vendors. */
const PEER_VENDORS = ['anthropic', 'openai']
const ROW_COUNT = 1000
/** A peer starts one process per row, so its total is extrapolated. Every row after the first costs the same. */
const PEER_ROW_COUNT = 4
const ROUND_COUNT = 50

const generateText = (tokenCount, word) =>
  Array.from({ length: tokenCount / 10 }, (_, index) => `${word} ${index} holds in every single case.`.padEnd(39)).join(
    '\n',
  )
const createTicket = (index) => `Ticket ${index}: the parcel is late and nobody answers`

/**
 * Each function returns `args`, `env`, and the flags that attach a file and enable tools, or undefined if the program
 * does not support the vendor.
 */
const configurations = {
  chat(home, vendor, url) {
    writeFixtureFile(join(home, '.config/chat/config.yaml'), { profiles: { [vendor]: { baseURL: url, apiKey: 'x' } } })
    return { args: ['-m', `${vendor}/${MODELS[vendor]}`], attach: (file) => ['-f', file], readsAgentsFile: true }
  },
  aichat(home, vendor, url) {
    configureAichat(home, url, true, {
      type: vendor === 'anthropic' ? 'claude' : 'openai',
      name: MODELS[vendor],
      max_output_tokens: 8192,
      require_max_tokens: vendor === 'anthropic',
    })
    return { attach: (file) => ['-f', file, '--'] }
  },
  llm(home, vendor, url) {
    const { args: tools, env } = configureLlm(home, url, true, MODELS[vendor])
    const attach = (file) => ['-f', file]
    if (vendor !== 'anthropic') return { env, attach, tools }
    const pluginEnv = { ANTHROPIC_BASE_URL: new URL(url).origin, ANTHROPIC_API_KEY: 'x' }
    return { args: ['-m', `anthropic/${MODELS[vendor]}`], env: pluginEnv, attach, tools }
  },
  pi(home, vendor, url) {
    const endpoint = vendor === 'anthropic' ? [new URL(url).origin, 'anthropic-messages'] : [url, 'openai-responses']
    return { ...configurePi(home, ...endpoint, MODELS[vendor]), attach: (file) => [`@${file}`], readsAgentsFile: true }
  },
  codex(home, vendor, url) {
    if (vendor !== 'openai') return undefined
    // Codex attaches only images, so the file is sent as instructions.
    const attach = (file) => [
      '-c',
      `developer_instructions=${JSON.stringify(readFileSync(join(home, 'work', file), 'utf8'))}`,
    ]
    return { ...configureCodex(home, url, MODELS[vendor]), attach, readsAgentsFile: true }
  },
}

/** Each function may return the number of additional requests to extrapolate from its last request. */
const workloads = {
  async rows({ name, run, attach, cwd }) {
    writeFixtureFile(join(cwd, 'guide.md'), generateText(20_000, 'Rule'))
    const tickets = Array.from({ length: ROW_COUNT }, (_, index) => createTicket(index))
    if (name === 'chat')
      return void (await run(['--each', '-j', '16', ...attach('guide.md'), 'Label it'], tickets.join('\n')))
    for (const text of tickets.slice(0, PEER_ROW_COUNT)) await run([...attach('guide.md'), `${text}. Label it`])
    return ROW_COUNT - PEER_ROW_COUNT
  },
  async oneshots({ run, attach, readsAgentsFile, cwd }) {
    writeFixtureFile(join(cwd, 'AGENTS.md'), generateText(7000, 'Convention'))
    for (let index = 0; index < 20; index++)
      await run([...(readsAgentsFile ? [] : attach('AGENTS.md')), `What does module ${index} do?`])
  },
  async rounds({ run, tools = [], cwd }) {
    for (let index = 0; index < ROUND_COUNT; index++)
      writeFixtureFile(join(cwd, `${index}.txt`), generateText(1000, `Fact ${index}`))
    await run([...tools, 'Read the files'])
  },
}

async function measureBill({ name, command, convertCall }, vendor, workload, home) {
  const { price } = JSON.parse(readFileSync(join(projectRoot, `catalogue/${vendor}.json`), 'utf8'))[MODELS[vendor]]
  const billing = createBilling(vendor === 'anthropic' ? 'anthropic' : 'openai', price)
  let round = 0
  const createReply = () =>
    workload === 'rounds' && round < ROUND_COUNT
      ? convertCalls(createToolCallReply('read', { path: `${round++}.txt` }), convertCall)
      : { text: 'ok' }
  const provider = await startProvider(createBilledScript(billing, createReply))
  const cwd = join(home, 'work')
  mkdirSync(cwd, { recursive: true })
  try {
    const candidate = configurations[name](home, vendor, provider.url)
    if (!candidate) return undefined
    const bills = []
    async function runCandidate(args, input) {
      const [program, ...programArgs] = [...command, ...(candidate.args ?? []), ...args]
      const env = { PATH: process.env.PATH, HOME: home, ...candidate.env }
      const child = spawn(program, programArgs, { cwd, env, stdio: [input ? 'pipe' : 'ignore', 'pipe', 'pipe'] })
      child.stdin?.end(input)
      const outputs = [child.stdout.toArray(), child.stderr.toArray()]
      const [stdoutChunks, stderrChunks, [code]] = await Promise.all([...outputs, once(child, 'close')])
      if (code !== 0) throw new Error(`exit ${code}: ${stderrChunks.join('').trim().slice(-200)}`)
      if (!/\bok\b/.test(stdoutChunks.join(''))) throw new Error('stdout does not contain the answer "ok"')
      const hasReadAll = provider.requests.at(-1).raw.includes(`Fact ${ROUND_COUNT - 1} 0 holds`)
      if (workload === 'rounds' && !hasReadAll)
        throw new Error(`the last request does not contain file ${ROUND_COUNT - 1}.txt`)
      // Otherwise the mock would retain every request body.
      provider.requests.length = 0
      bills.push(billing.bill())
    }
    const extraRequestCount = (await workloads[workload]({ ...candidate, name, run: runCandidate, cwd })) ?? 0
    const [previousBill = {}, lastBill] = [bills.at(-2), bills.at(-1)]
    const scaledEntries = Object.entries(lastBill).map(([key, value]) => [
      key,
      value + extraRequestCount * (value - (previousBill[key] ?? 0)),
    ])
    return Object.fromEntries(scaledEntries)
  } finally {
    provider.close()
  }
}

const selectedWorkloads = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(workloads)
for (const workload of selectedWorkloads) {
  for (const vendor of Object.keys(MODELS)) {
    console.log(`${workload}, ${vendor}/${MODELS[vendor]}`)
    const vendorPeers = peers.filter(({ name }) => PEER_VENDORS.includes(vendor) && name in configurations)
    for (const candidate of [chat, ...vendorPeers]) {
      const home = mkdtempSync(join(tmpdir(), 'chat-bench-'))
      const formatBill = (bill) =>
        bill
          ? `$${bill.paid.toFixed(3)} for ${bill.requests} requests: ${(bill.paid / bill.least).toFixed(2)} x the least, ${(bill.paid / bill.uncached).toFixed(2)} x uncached`
          : 'provider not supported'
      console.log(
        `  ${candidate.name.padEnd(8)}${await measureBill(candidate, vendor, workload, home).then(formatBill, ({ message }) => message)}`,
      )
      rmSync(home, { recursive: true, force: true })
    }
  }
}
