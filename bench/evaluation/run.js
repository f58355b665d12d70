// npm run evaluate -- [--set tuning|aside|all] [-m MODEL] [--pi URL] [--show] [--until] [KIND or JOB…] [-- FLAGS FOR CHAT]
// docs/performance.md describes the method.
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { launcherPath, parseJsonLines } from '../../test/support/fixture.js'
import { findExecutable, writeFixtureFile } from '../candidates.js'
import { runConfined, SHELL, writeShellWrapper } from './confine.js'
import { checkCommands, jobs } from './jobs.js'
import { projectFiles } from './project.js'

const separatorIndex = process.argv.includes('--') ? process.argv.indexOf('--') : process.argv.length
const chatFlags = process.argv.slice(separatorIndex + 1)
const { values, positionals } = parseArgs({
  args: process.argv.slice(2, separatorIndex),
  allowPositionals: true,
  options: {
    set: { type: 'string', default: 'all' },
    model: { type: 'string', short: 'm', default: 'local' },
    pi: { type: 'string' },
    timeout: { type: 'string', default: '180' },
    show: { type: 'boolean' },
    until: { type: 'boolean' },
  },
})
const missingProgram = ['bwrap', ...(values.pi ? ['pi'] : [])].find((program) => !findExecutable(program))
if (missingProgram) {
  console.error(`The evaluation requires ${missingProgram}, which was not found.`)
  process.exit(2)
}

const agents = {
  chat({ name, prompt, flags = [] }) {
    const untilFlags = values.until && checkCommands[name] ? ['--until', checkCommands[name]] : []
    const allFlags = ['-m', values.model, '--yes', ...flags, ...untilFlags, ...chatFlags]
    return { command: [process.execPath, launcherPath, ...allFlags, '--', prompt] }
  },
  pi({ prompt }, jobDirectory) {
    const providerConfig = {
      baseUrl: values.pi,
      api: 'openai-completions',
      apiKey: 'x',
      models: [{ id: values.model }],
    }
    writeFixtureFile(join(jobDirectory, 'home/.pi/agent/models.json'), { providers: { served: providerConfig } })
    writeFixtureFile(join(jobDirectory, 'home/.pi/agent/settings.json'), { shellPath: SHELL })
    const env = { HOME: '/mnt/home', PI_OFFLINE: '1', PI_TELEMETRY: '0', PI_SKIP_VERSION_CHECK: '1' }
    return { command: [findExecutable('pi'), '--model', `served/${values.model}`, '-p', prompt], env }
  },
}

function getProjectState(project) {
  const readProjectFile = (path) =>
    existsSync(join(project, path)) ? readFileSync(join(project, path), 'utf8') : undefined
  const existingPaths = readdirSync(project, { recursive: true }).filter((path) =>
    statSync(join(project, path)).isFile(),
  )
  const changedPaths = [...new Set([...Object.keys(projectFiles), ...existingPaths])].filter(
    (path) => readProjectFile(path) !== projectFiles[path],
  )
  return { read: readProjectFile, changed: changedPaths }
}

/** Lists the tool calls recorded in chat's journals. */
function listToolCalls(jobDirectory) {
  const directory = join(jobDirectory, 'state/chat/sessions')
  const journals = existsSync(directory)
    ? readdirSync(directory).map((name) => readFileSync(join(directory, name), 'utf8'))
    : []
  const items = parseJsonLines(journals.join('')).flatMap((event) => event.items ?? [])
  return items
    .flatMap((item) => item.tool_calls ?? [])
    .map((call) => `${call.function.name} ${call.function.arguments}\n`)
}

async function runJob(job, jobDirectory) {
  const project = join(jobDirectory, 'project')
  for (const [path, text] of Object.entries(projectFiles)) writeFixtureFile(join(project, path), text)
  mkdirSync(join(jobDirectory, 'tmp'))
  writeShellWrapper(jobDirectory)
  const { command, env } = agents[values.pi ? 'pi' : 'chat'](job, jobDirectory)
  const agentResult = await runConfined(command, {
    scratch: jobDirectory,
    input: job.input,
    env,
    seconds: Number(values.timeout),
  })
  const runsAnswer = job.runsAnswer && agentResult.code === 0
  const outcome = runsAnswer
    ? await runConfined([SHELL, '-c', agentResult.out], { scratch: jobDirectory, seconds: 10 })
    : agentResult
  const transcript = `${listToolCalls(jobDirectory).join('')}${agentResult.errors}${agentResult.out}exit ${agentResult.code}`
  const checkCount = agentResult.errors.match(/^[✓✗] bash (grep -q|test ! -e)/gm)?.length ?? 0
  const details = values.until ? ` (exit ${agentResult.code}, checks: ${checkCount})` : ''
  return { transcript, details, isRight: job.judge({ ...outcome, ...getProjectState(project) }) }
}

const selectedJobs = jobs
  .filter(({ set }) => values.set === 'all' || values.set === set)
  .filter(({ kind, name }) => positionals.length === 0 || positionals.includes(kind) || positionals.includes(name))
  // pi has no structured output flags.
  .filter(({ flags }) => !values.pi || !flags)

const results = []
for (const job of selectedJobs) {
  const jobDirectory = mkdtempSync(join(tmpdir(), 'chat-evaluation-'))
  const startTime = Date.now()
  const { transcript, details, isRight } = await runJob(job, jobDirectory).finally(() =>
    rmSync(jobDirectory, { recursive: true }),
  )
  results.push({ ...job, isRight })
  console.log(
    `${isRight ? 'right' : 'WRONG'}  ${job.name.padEnd(10)} ${((Date.now() - startTime) / 1000).toFixed(0).padStart(3)} s  ${job.prompt}${details}`,
  )
  if (values.show && !isRight) console.log(transcript.replace(/^/gm, '         '))
}

const formatScore = (jobResults) => `${jobResults.filter(({ isRight }) => isRight).length} of ${jobResults.length}`
for (const set of new Set(results.map((job) => job.set))) {
  const setResults = results.filter((job) => job.set === set)
  const kinds = [...new Set(setResults.map(({ kind }) => kind))]
  const scoresByKind = kinds.map((kind) => `${kind} ${formatScore(setResults.filter((job) => job.kind === kind))}`)
  console.log(`${set}: ${formatScore(setResults)} (${scoresByKind.join(', ')})`)
}
