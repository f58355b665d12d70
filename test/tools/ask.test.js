import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { KEYS, toControlKey } from '../support/terminal.js'

/** Each of `steps` is a pair of the expected output and the input to type. */
async function runForm(t, questions, steps, options) {
  const fixture = await createFixture(t, [createToolCallReply('ask', { questions }), 'Noted.'])
  const terminal = await fixture.terminal(['go'], options)
  for (const [expectedOutput, input] of steps) {
    await terminal.waitFor(expectedOutput)
    if (typeof input === 'function') input(terminal)
    else terminal.type(input)
  }
  await terminal.waitFor('Noted.')
  assert.equal(await terminal.done, 0)
  return { box: fixture, terminal, answers: JSON.parse(fixture.getToolResults()[0]) }
}

test('a form returns typed answers in order', async (t) => {
  const questions = [
    { message: 'Deploy?', type: 'confirm' },
    { message: 'Where?', options: ['staging', 'production'] },
    { message: 'Checks?', type: 'multiselect', options: ['lint', 'types', 'tests'] },
    { message: 'Replicas?', type: 'number', min: 0, max: 9 },
    { message: 'Note?' },
  ]
  const {
    box: fixture,
    terminal,
    answers,
  } = await runForm(t, questions, [
    ['Deploy?', 'n'],
    ['production', KEYS.down + KEYS.enter],
    ['types', `${KEYS.up} ${KEYS.down} ${KEYS.enter}`],
    ['Replicas?', KEYS.enter],
    ['Enter a number', `12${KEYS.enter}`],
    ['Enter at most 9', `${toControlKey('u')}0${KEYS.enter}`],
    ['Note?', `日本語 ok${KEYS.enter}`],
  ])
  assert.deepEqual(answers, [false, 'production', ['lint', 'tests'], 0, '日本語 ok'])
  for (const { message } of questions) assert.equal(terminal.text().split(message).length, 2, terminal.text())
  assert.doesNotMatch(terminal.raw, /\x1b\[\?1049h/)
  const definition = fixture.requests[0].body.tools.find((tool) => tool.function.name === 'ask').function
  assert.ok(JSON.stringify(definition).length <= 520)
})

test('Enter accepts each default', async (t) => {
  const questions = [
    { message: 'First?', type: 'confirm', default: false },
    { message: 'Second?', options: ['a', 'b'], default: 'b' },
    { message: 'Third?', type: 'multiselect', options: ['a', 'b'], default: ['b'] },
    { message: 'Fourth?', type: 'number', default: '2.5' },
    { message: 'Fifth?', default: 'a\tb' },
    { message: 'Sixth?' },
  ]
  const steps = questions.map(({ message }) => [message, KEYS.enter])
  assert.deepEqual((await runForm(t, questions, steps)).answers, [false, 'b', ['b'], 2.5, 'a\tb', ''])
})

for (const [name, key] of Object.entries({
  Escape: KEYS.escape,
  'Ctrl-C': toControlKey('c'),
  'Ctrl-D': toControlKey('d'),
})) {
  test(`${name} cancels the form and preserves earlier answers`, async (t) => {
    const questions = [{ message: 'First?' }, { message: 'Second?' }, { message: 'Third?' }]
    const { answers } = await runForm(t, questions, [
      ['First?', `yes${KEYS.enter}`],
      ['Second?', key],
    ])
    assert.deepEqual(answers, ['yes', null, null])
  })
}

test('control sequences are escaped for display, and the answer is the original option', async (t) => {
  const [message, option] = ['Pick\x1b]0;title\x07', 'one\x1b[8mhidden']
  const { terminal, answers } = await runForm(t, [{ message, options: [option] }], [[/one.+8mhidden/, KEYS.enter]])
  assert.deepEqual(answers, [option])
  assert.doesNotMatch(terminal.raw, /\x1b\]0;title|\x1b\[8mhidden/)
})

test('with NO_COLOR, a long list under a long message shows the current option, also after a resize', async (t) => {
  const message = Array.from({ length: 30 }, (_, index) => `Reason ${index}.`).join('\n')
  const options = Array.from({ length: 60 }, (_, index) => `option ${index} of a list that is long`)
  const steps = [
    [/> . option 0 /, KEYS.up],
    [/> . option 59 /, (terminal) => terminal.resize(70, 16)],
    [/> . option 59 /, ` ${KEYS.enter}`],
  ]
  const terminalOptions = { rows: 16, env: { NO_COLOR: '1' } }
  const { terminal, answers } = await runForm(t, [{ message, type: 'multiselect', options }], steps, terminalOptions)
  assert.deepEqual(answers, [[options[59]]])
  assert.equal(terminal.text().match(/Reason 1\./g).length, 1)
  assert.equal(terminal.text().match(/option \d+/g).length, 1)
  assert.doesNotMatch(terminal.raw, /\x1b\[(3|9)\dm/)
})

test('an invalid question is rejected before any prompt is shown', async (t) => {
  const invalidCases = [
    [{ type: 'select' }, 'a select needs options'],
    [{ options: ['a'], default: 'b' }, 'the default "b" is not among the options'],
    [{ type: 'number', min: 2, max: 1 }, 'min (2) is greater than max (1)'],
    [{ type: 'number', max: 1, default: 2 }, 'the default must be a number from min to max, not "2"'],
    [{ type: 'confirm', default: 'maybe' }, 'the default must be true or false, not "maybe"'],
  ]
  const calls = invalidCases.map(([invalidFields]) => ({
    name: 'ask',
    args: { questions: [{ message: 'Fine?' }, { message: 'x', ...invalidFields }] },
  }))
  const fixture = await createFixture(t, [{ calls }, 'Noted.'])
  assert.equal(await (await fixture.terminal(['go'])).done, 0)
  assert.deepEqual(
    fixture.getToolResults(),
    invalidCases.map(([, message]) => `Error: Question 2: ${message}`),
  )
})

test('the form uses the terminal when stdout is redirected to a file', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('ask', { questions: [{ message: 'Name?' }] }), 'Noted.'])
  const terminal = await fixture.terminal('echo hello | chat > out')
  await terminal.waitFor('◆  Name?')
  terminal.type(`Ada${KEYS.enter}`)
  assert.equal(await terminal.done, 0)
  assert.deepEqual([fixture.read('out'), fixture.getToolResults()], ['Noted.\n', ['["Ada"]']])
})

test('ask and widget are disabled without a terminal', async (t) => {
  const fixture = await createFixture(t)
  assert.equal((await fixture.run(['--yes', 'go'])).code, 0)
  assert.ok(!fixture.getToolNames().includes('ask') && !fixture.getToolNames().includes('widget'))
})

test('with TERM=dumb, the error tells the model to ask in its reply', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('ask', { questions: [{ message: 'x' }] }),
    createToolCallReply('widget', { name: 'radio-list' }),
    'ok',
  ])
  assert.equal(await (await fixture.terminal(['go'], { env: { TERM: 'dumb' } })).done, 0)
  assert.equal(fixture.getToolResults().filter((text) => text.endsWith('Ask in your reply instead')).length, 2)
})
