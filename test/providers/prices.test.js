// Tests that a cost follows from what the response reports.
import assert from 'node:assert/strict'
import test from 'node:test'
import { createVendorFixture, runAndGetUsage } from '../support/vendor.js'
import { encodeReply } from '../support/wire.js'

async function getCost(fixture, reply, ...flags) {
  fixture.provider.script = [reply].flat()
  const { cost } = await runAndGetUsage(fixture, ...flags)
  return cost && Number(cost.toPrecision(6))
}

test("Anthropic's reported speed, region, tier and cache TTL determine the cost", async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic/claude-opus-5-5')
  function createReply(usageFields, cacheWrite = 0) {
    const { events } = encodeReply('anthropic', { text: 'ok', usage: { input: 100_000, output: 0, cacheWrite } })
    Object.assign(events[0].message.usage, usageFields)
    return { events }
  }
  const cache_creation = { ephemeral_1h_input_tokens: 50_000, ephemeral_5m_input_tokens: 50_000 }
  for (const [reply, flags, expectedCost] of [
    [createReply({ speed: 'fast', inference_geo: 'us', service_tier: 'standard' }), [], 0.88],
    [createReply({ speed: 'standard', inference_geo: 'not_available' }), ['--set', 'speed="fast"'], 0.4],
    [createReply({ speed: null, service_tier: 'priority' }), ['--set', 'speed="fast"'], 0.8],
    [createReply({ cache_creation }, 100_000), [], 0.65],
    [createReply({}, 100_000), ['--set', 'cache_control.ttl="1h"'], 0.8],
  ])
    assert.equal(await getCost(fixture, reply, ...flags), expectedCost)
})

test("OpenAI's reported tier, model and 12-hour cache writes determine the cost", async (t) => {
  const fixture = await createVendorFixture(t, 'openai/gpt-6.1-terra')
  function createReply(responseFields, input_tokens_details) {
    const { events } = encodeReply('responses', { text: 'ok' })
    const usage = { input_tokens: 100_000, output_tokens: 0, input_tokens_details }
    Object.assign(events.at(-1).response, { usage }, responseFields)
    return { events }
  }
  const cache_write_tokens_details = { ttl_12h_tokens: 60_000, ttl_30m_tokens: 40_000 }
  for (const [reply, flags, expectedCost] of [
    [createReply({ service_tier: 'priority' }), [], 0.2],
    [createReply({ service_tier: 'priority' }), ['-m', 'gpt-5.5'], 1.25],
    [createReply({ service_tier: 'default' }), ['--set', 'service_tier="flex"'], 0.1],
    [createReply({ service_tier: 'unpriced' }), [], undefined],
    [createReply({ model: 'gpt-6.1-terra-2026-10-01' }), [], 0.1],
    [createReply({ model: 'gpt-6-luna' }), ['-m', 'azure/production'], 0.01],
    [createReply({}, { cache_write_tokens: 100_000, cache_write_tokens_details }), [], 0.2],
  ])
    assert.equal(await getCost(fixture, reply, ...flags), expectedCost)
})

test('the tier of a Chat Completions stream applies, and a failed response adds its reported usage', async (t) => {
  const fixture = await createVendorFixture(t, 'openai/gpt-6.1-terra', [], { api: 'chat' })
  const { events } = encodeReply('chat', { text: 'ok', usage: { input: 100_000, output: 0 } })
  events[0].service_tier = 'flex'
  assert.equal(await getCost(fixture, { events }), 0.05)

  const reply = { text: 'ok', usage: { input: 100_000, output: 1 } }
  const anthropicFixture = await createVendorFixture(t, 'anthropic/claude-sonnet-5-6')
  assert.equal(await getCost(anthropicFixture, [{ ...reply, cut: 2 }, reply]), 0.40002)
})
