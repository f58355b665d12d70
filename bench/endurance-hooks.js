// The hooks of the endurance tests, and the checks of their logs. The logs are outside the workspace.
import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { attempt } from '../src/lib/errors.ts'
import { waitUntil } from '../test/support/fixture.js'

/** Calls that the command guard and the tool-file guard deny. Each would create a file in `logs`. */
export const DENIED_CALLS = ['command', 'file'].map((guard) => ({
  name: 'bash',
  args: { command: `touch ~/logs/denied-by-${guard}` },
}))
export const CONTINUATION_TEXT = 'Check your work.'

/** Each hook logs the `step-N` in the call's command. */
const LOG_STEP = 'read -r event; [[ $event =~ step-[0-9]+ ]] && echo "$BASH_REMATCH" >> ~/logs/'
const COMMANDS = {
  PreToolUse: `${LOG_STEP}command-guard; [[ $event != *denied-by-command* ]] || { echo Denied. >&2; exit 2; }`,
  PostToolUse: `${LOG_STEP}after; true`,
  Stop: `echo stop >> ~/logs/stop; grep -q '"stop_hook_active":true' || { echo '${CONTINUATION_TEXT}' >&2; exit 2; }`,
}
const GUARD_SOURCE = `import { appendFileSync } from 'node:fs'
export default {
  hook: 'guard',
  on: 'tool.before',
  run({ arguments: { command = '' } }) {
    for (const step of command.match(/step-\\d+/) ?? []) appendFileSync(process.env.HOME + '/logs/file-guard', step + '\\n')
    if (command.includes('denied-by-file')) return { block: 'Denied.' }
  },
}`

const getLogDirectory = (fixture) => join(fixture.home, 'logs')

export function resetHookLogs(fixture) {
  rmSync(getLogDirectory(fixture), { recursive: true, force: true })
  for (const name of ['command-guard', 'file-guard', 'after', 'stop'])
    fixture.write(join(getLogDirectory(fixture), name), '')
}

/** `settings` are the other contents of config.yaml. */
export function installHooks(fixture, settings = {}) {
  const entries = Object.entries(COMMANDS).map(([eventName, command]) => [
    eventName,
    [{ matcher: eventName === 'Stop' ? '' : 'Bash', hooks: [{ type: 'command', command }] }],
  ])
  fixture.configure('config.yaml', { ...settings, hooks: Object.fromEntries(entries) })
  fixture.configure('tools/guard.ts', GUARD_SOURCE)
  resetHookLogs(fixture)
}

export const readHookLog = (fixture, name) =>
  readFileSync(join(getLogDirectory(fixture), name), 'utf8')
    .split('\n')
    .filter(Boolean)

/** `executedSteps` are the steps that had an effect. */
export function assertHooksApplied(fixture, executedSteps) {
  for (const guard of ['command', 'file']) {
    const hasDeniedCallRun = existsSync(join(getLogDirectory(fixture), `denied-by-${guard}`))
    assert.ok(!hasDeniedCallRun, `A call ran that the ${guard} guard denied.`)
    const unguardedSteps = new Set(executedSteps).difference(new Set(readHookLog(fixture, `${guard}-guard`)))
    assert.deepEqual([...unguardedSteps], [], `Calls ran without the ${guard} guard.`)
  }
  const finishedSteps = readHookLog(fixture, 'after')
  const expectedSteps = [...new Set(finishedSteps).intersection(new Set(executedSteps))]
  assert.deepEqual(finishedSteps, expectedSteps, 'The PostToolUse hook ran twice, or for a call that had no effect.')
  assert.ok(fixture.requests.at(-1).raw.includes(CONTINUATION_TEXT), 'The Stop hook did not continue the turn.')
}

/** Throws on timeout, if a process still has its working directory in the fixture. */
export function waitUntilNoProcessRemains(fixture) {
  const isInFixture = (pid) => attempt(() => readlinkSync(`/proc/${pid}/cwd`))?.startsWith(fixture.home)
  const listProcessIds = () => readdirSync('/proc').filter((name) => /^\d+$/.test(name) && isInFixture(name))
  return waitUntil(
    () => listProcessIds().length === 0,
    () => `the exit of the leaked processes ${listProcessIds().join(', ')}`,
  )
}
