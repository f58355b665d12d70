// Tests the process checks that use `ps` on macOS, by running the command with that platform name.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { readdirSync, renameSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, SKIP_ON_BINARY, waitUntil } from '../support/fixture.js'

async function createDarwinFixture(t, script) {
  const fixture = await createFixture(t, script)
  const preload = fixture.write('darwin.cjs', 'Object.defineProperty(process, "platform", { value: "darwin" })')
  fixture.env.NODE_OPTIONS = `--require ${preload}`
  return fixture
}

test(
  'on macOS, a lock is held by a running owner, and not by a process that reuses its pid',
  SKIP_ON_BINARY,
  async (t) => {
    const fixture = await createDarwinFixture(t, [{ text: 'never', hang: true, cut: 1 }, 'ok'])
    const owner = fixture.start(['-s', 'job', 'hi'])
    await waitUntil(() => fixture.requests.length === 1)
    owner.child.kill('SIGSTOP')
    assert.match((await fixture.run(['-s', 'job', 'hi'])).stderr, /is in use by process/)
    owner.child.kill('SIGKILL')
    await owner.done

    const laterProcess = spawn('sleep', ['600'])
    t.after(() => laterProcess.kill())
    const directory = join(fixture.state, 'locks')
    const lockFile = readdirSync(directory).find((name) => name.startsWith('job@'))
    const reusedPath = join(directory, lockFile.replace(`@${owner.child.pid}@`, `@${laterProcess.pid}@`))
    renameSync(join(directory, lockFile), reusedPath)
    const heartbeatTime = new Date(Date.now() - 30_000)
    utimesSync(reusedPath, heartbeatTime, heartbeatTime)
    assert.equal((await fixture.run(['-s', 'job', 'hi'])).stdout, 'ok\n')
  },
)

test('on macOS, a background job does not render the live region', SKIP_ON_BINARY, async (t) => {
  const fixture = await createDarwinFixture(t, [{ text: 'a streamed answer', pause: 20 }])
  for (const [commandLine, hasLiveRegion] of [
    ['set -m; chat hi & wait', false],
    ['set -m; chat hi; true', true],
  ]) {
    const terminal = await fixture.terminal(commandLine)
    await terminal.done
    assert.match(terminal.text(), /a streamed answer/)
    assert.equal(terminal.raw.includes('\x1b[?7l'), hasLiveRegion)
  }
})
