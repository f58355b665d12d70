// Users write config.yaml, so no fixture from a release contains every key.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createHttpErrorReply, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { runChat } from './stored-files.js'

test('config.yaml applies every core key of 0.2.0', async (t) => {
  const fixture = await createFixture(t, [], {
    CHAT_MODEL: undefined,
    CHAT_BASE_URL: undefined,
    CHAT_API_KEY: undefined,
  })
  const baseURL = fixture.provider.url
  const work = {
    api: 'chat',
    baseURL,
    apiKey: 'key-0123456789',
    apiVersion: '2026-01-01',
    model: 'main',
    contextWindow: 50_000,
    tools: ['bash'],
    filterTools: ['grep'],
    headers: { 'x-team': 'blue' },
    body: { top_p: 0.5 },
    price: { input: 1, output: 2, cached: 0.5, cacheWrite: 4 },
  }
  const backup = { vendor: 'anthropic', baseURL, apiKeyCommand: 'echo key-from-command', model: 'm', retries: 0 }
  const slow = { baseURL, model: 'm', timeout: 0.1, retries: 0 }
  const permissions = { allow: ['bash(touch *)'], ask: ['bash(touch asked)'], deny: ['bash(touch denied)'] }
  const config = { version: 1, model: 'work', profiles: { work, backup, slow }, permissions }
  fixture.configure('config.yaml', config)

  fixture.provider.script = [{ text: 'ok', usage: { input: 1000, output: 50, cached: 200, cacheWrite: 100 } }]
  const { window, usage } = parseJsonLines(await runChat(fixture, ['--json', 'hi'])).find(
    ({ type }) => type === 'turn.end',
  )
  const { url, headers, body } = fixture.requests[0]
  assert.deepEqual(
    [url, headers.authorization, headers['x-team'], body.model, body.top_p, window, usage.cost.toFixed(6)],
    ['/v1/chat/completions?api-version=2026-01-01', 'Bearer key-0123456789', 'blue', 'main', 0.5, 50_000, '0.001300'],
  )
  await runChat(fixture, ['summarize'], { input: 'text' })
  assert.deepEqual([fixture.getToolNames(0), fixture.getToolNames(1)], [['bash'], ['grep']])

  fixture.provider.script = [createHttpErrorReply(503, {})]
  await runChat(fixture, ['-m', 'backup', 'hi'], { exitCode: 3 })
  assert.deepEqual(
    fixture.requests.slice(2).map(({ api, headers }) => [api, headers['x-api-key']]),
    [['anthropic', 'key-from-command']],
  )
  fixture.provider.script = [{ text: 'incomplete', cut: 2, hang: true }]
  await runChat(fixture, ['-m', 'slow', 'hi'], { exitCode: 3 })

  const names = ['allowed', 'denied', 'asked']
  fixture.provider.script = [
    { calls: names.flatMap((name) => createToolCallReply('bash', { command: `touch ${name}` }).calls) },
  ]
  await runChat(fixture, ['hi'], { exitCode: 5 })
  assert.deepEqual(
    names.filter((name) => existsSync(join(fixture.cwd, name))),
    ['allowed'],
  )

  fixture.configure('config.yaml', { ...config, maxCost: 0.000001 })
  await runChat(fixture, ['hi'], { exitCode: 4 })
})
