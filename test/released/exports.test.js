// Every name that 0.2.0 exported still exists. A later release may add names.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { projectRoot } from '../support/fixture.js'
import { listPublicApi } from './public-api.js'

const released = JSON.parse(readFileSync(join(projectRoot, 'test/fixtures/exports-0.2.0.json'), 'utf8'))
const current = listPublicApi(projectRoot)

for (const specifier of ['pipechat', 'pipechat/kit']) {
  for (const kind of ['values', 'declarations']) {
    test(`${specifier} exports the ${kind} of 0.2.0`, () => {
      const missing = new Set(released[specifier][kind]).difference(new Set(current[specifier][kind]))
      assert.deepEqual([...missing], [])
    })
  }
}
