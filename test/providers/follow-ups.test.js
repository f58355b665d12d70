import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import test from 'node:test'
import { findFollowUps, isRefusal } from '../../src/providers/embedded/follow-ups.ts'

const { tools: defaultTools, quirks } = JSON.parse(readFileSync(new URL('../../local_profile.json', import.meta.url)))
const EMPTY_RESULT = 'No matches.'

/** `rounds` contains a call and its result for each round of the turn. */
function applyRules(prompt, rounds, toolNames = defaultTools) {
  const messages = rounds.flatMap(([{ name, arguments: args }, content], index) => [
    {
      role: 'assistant',
      content: '',
      tool_calls: [{ id: `${index}`, type: 'function', function: { name, arguments: JSON.stringify(args) } }],
    },
    { role: 'tool', tool_call_id: `${index}`, content },
  ])
  const tools = toolNames.map((name) => ({ type: 'function', function: { name, parameters: {} } }))
  return findFollowUps({ messages: [{ role: 'user', content: prompt }, ...messages], tools }, quirks.followUps)
}

const findNextCall = (...args) => applyRules(...args).next
const createSearch = (pattern) => ({ name: 'grep', arguments: { pattern } })

test('a search is followed by one read of the file that the prompt names', () => {
  const prompt = 'Which plant is the tallest in `data/plants.tsv`?'
  const readCall = { name: 'read', arguments: { path: 'data/plants.tsv', limit: 100 } }
  for (const result of [EMPTY_RESULT, 'data/plants.tsv:1:name\theight'])
    assert.deepEqual(findNextCall(prompt, [[createSearch('tall'), result]]), readCall)
  const rounds = [
    [createSearch('tall'), EMPTY_RESULT],
    [readCall, EMPTY_RESULT],
  ]
  assert.equal(findNextCall(prompt, rounds), undefined)
})

test('empty searches are widened to keywords and then to a listing, after which the model must read', () => {
  const prompt = 'Where are my watering schedules (daily|weekly)?'
  const rounds = [[createSearch('Watering schedules'), EMPTY_RESULT]]
  for (let call = findNextCall(prompt, rounds); call?.arguments; call = findNextCall(prompt, rounds))
    rounds.push([call, EMPTY_RESULT])
  assert.deepEqual(
    rounds.slice(1).map(([call]) => call.arguments.pattern ?? call.arguments.path),
    ['(?i)(?<![a-z])(water|schedul|dail|weekl)', '.'],
  )
  assert.deepEqual(findNextCall(prompt, rounds), { name: 'read' })
})

test('a general question is not followed by a listing', () => {
  const prompt = 'what is the capital of Peru'
  const rounds = [[createSearch('capital of Peru'), EMPTY_RESULT]]
  rounds.push([findNextCall(prompt, rounds), EMPTY_RESULT])
  assert.deepEqual(applyRules(prompt, rounds), { afterRefusal: undefined })
})

test('a refusal leads to a call only if the prompt is a short question', () => {
  assert.ok(isRefusal("I don't have access to your files."))
  assert.ok(!isRefusal(`${'A mutex is a lock. '.repeat(20)}Please provide more context.`))
  assert.equal(applyRules('how often is the sensor read', []).afterRefusal.name, 'grep')
  assert.equal(applyRules('what is in a/list.txt', []).afterRefusal.arguments.path, 'a/list.txt')
  for (const prompt of ['write an email that declines the offer', `what is ${'this '.repeat(200)}`])
    assert.equal(applyRules(prompt, []).afterRefusal, undefined)
})

test('there is no follow-up after a useful result, in a new turn, or with a tool that is not enabled', () => {
  assert.equal(findNextCall('where is Pump.start used', [[createSearch('start'), 'a.rb:3:Pump.start']]), undefined)
  assert.equal(findNextCall('what is in a.txt', []), undefined)
  assert.equal(
    findNextCall('what is in list.txt', [[{ name: 'glob', arguments: {} }, EMPTY_RESULT]], ['glob']),
    undefined,
  )
})
