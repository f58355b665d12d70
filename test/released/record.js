// Writes the missing fixtures with a built checkout of release 0.2.0. It never replaces an existing fixture.
// Usage: TEST_COMMAND=CHECKOUT/bin/chat node test/released/record.js
import assert from 'node:assert/strict'
import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import test from 'node:test'
import { launcherPath, projectRoot } from '../support/fixture.js'
import { journalScenarios } from './journal-scenarios.js'
import { listPublicApi } from './public-api.js'
import { stateScenarios } from './state-scenarios.js'
import { getFixturePath, recordScenario } from './stored-files.js'

assert.ok(process.env.TEST_COMMAND, 'TEST_COMMAND is not set. Expected the path of bin/chat in a checkout of 0.2.0.')

function recordFixture(path, createContent) {
  if (existsSync(path)) return
  test(path, async (t) => {
    mkdirSync(dirname(path), { recursive: true })
    writeFileSync(path, `${JSON.stringify(await createContent(t), null, 2)}\n`)
  })
}

recordFixture(join(projectRoot, 'test/fixtures/exports-0.2.0.json'), () => listPublicApi(join(launcherPath, '../..')))
for (const scenario of [...journalScenarios, ...stateScenarios])
  recordFixture(getFixturePath(scenario), (t) => recordScenario(t, scenario))
