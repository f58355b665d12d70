// Release 0.2.0 wrote the fixtures; see record.js. Each scenario is tested in both directions.
// A scenario's `addedKeys` and `removedKeys` match what docs/journal.md has changed since.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import test from 'node:test'
import { journalScenarios } from './journal-scenarios.js'
import { stateScenarios } from './state-scenarios.js'
import { getFixturePath, listStoredKeys, recordScenario, restoreFiles, setUpScenario } from './stored-files.js'

/** Any scenario with piped or attached text stores these. */
const ADDED_INPUT_KEYS = /append:user\.source\b/

for (const scenario of [...journalScenarios, ...stateScenarios]) {
  const releasedFiles = JSON.parse(readFileSync(getFixturePath(scenario), 'utf8'))

  if (scenario.read) {
    test(`${scenario.name}: reads the files of 0.2.0`, async (t) => {
      const fixture = await setUpScenario(t, scenario)
      restoreFiles(fixture, releasedFiles)
      await scenario.read(fixture)
    })
  }

  test(`${scenario.name}: writes the keys of 0.2.0`, async (t) => {
    const [keys, releasedKeys] = [await recordScenario(t, scenario), releasedFiles].map(
      (files) => new Set(listStoredKeys(files)),
    )
    const listDifference = (a, b, pattern) => [...a.difference(b)].filter((key) => !pattern?.test(key))
    assert.deepEqual(
      {
        added: listDifference(keys, releasedKeys, scenario.addedKeys).filter((key) => !ADDED_INPUT_KEYS.test(key)),
        removed: listDifference(releasedKeys, keys, scenario.removedKeys),
      },
      { added: [], removed: [] },
    )
  })
}
