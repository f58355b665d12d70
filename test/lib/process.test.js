import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { createFixture, createToolCallReply, isRunning, waitUntil } from '../support/fixture.js'
import { assertToolResults, createLowMemoryFixture, MB } from '../support/limits.js'
import { createBashCase, writeScriptTool } from '../support/tool-calls.js'

// The child process sends SIGSTOP to chat, which guarantees that it exits while chat is stopped.
const STOP_CHAT_SCRIPT = 'echo $$ > pid; sleep 0.1; kill -STOP $PPID; echo finished'

for (const kind of ['command', 'script', 'observer']) {
  test(`a process that exits while chat is stopped does not time out: ${kind}`, async (t) => {
    const replies = {
      command: [createToolCallReply(...createBashCase(STOP_CHAT_SCRIPT, 1))],
      script: [createToolCallReply('stopper')],
      observer: [],
    }
    const fixture = await createFixture(t, [...replies[kind], 'done'])
    writeScriptTool(fixture, 'stopper', STOP_CHAT_SCRIPT, '# timeout: 1\n')
    const observer = { command: 'sh', args: [fixture.write('stop.sh', STOP_CHAT_SCRIPT)], timeout: 1 }
    if (kind === 'observer') fixture.configure('config.yaml', { observers: { observer } })
    const activeRun = fixture.start(['--yes', 'go'])
    await waitUntil(
      () => existsSync(join(fixture.cwd, 'pid')) && fixture.read('pid') && !isRunning(Number(fixture.read('pid'))),
    )
    await sleep(1200)
    activeRun.child.kill('SIGCONT')
    const { code, stderr } = await activeRun.done
    assert.equal(code, 0)
    assert.doesNotMatch(stderr, /timed out/)
    assert.deepEqual(fixture.getToolResults(), kind === 'observer' ? [] : ['finished\n'])
  })
}

test('commands, scripts and observers with unbounded output are terminated', async (t) => {
  const fixture = await createLowMemoryFixture(t)
  const writeShellTool = (name, header, body) =>
    fixture.configure(`tools/${name}.sh`, `#!/bin/sh\n# ---\n# description: x\n${header}# ---\n${body}\n`, {
      mode: 0o755,
    })
  writeShellTool('fits', '', `yes | head -c ${MB}`)
  writeShellTool('noisy', '# timeout: 0.5\n', 'yes >&2')
  writeShellTool('wordy', '# # padding\n'.repeat(10_000), 'true')
  fixture.configure('config.yaml', { observers: { loud: { command: 'yes', timeout: 0.5 } } })
  const stderr = await assertToolResults(fixture, [
    ['bash', { command: 'yes', timeout: 0.5 }, /^Error: Timed out after 0\.5 s.{0,31000}$/s],
    ['fits', {}, /^y\n.*\[The middle of 1048576 characters is left out/s],
    ['noisy', {}, /^Error: noisy timed out after 0\.5 s.{0,8002}$/s],
  ])
  assert.match(stderr, /wordy\.sh: .* within the first 32 KiB/)
  assert.match(stderr, /observer loud failed: yes timed out after 0\.5 s/)
})
