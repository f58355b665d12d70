import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'

const createStep = (title, status, evidence) => ({ title, status, evidence })
const createPlanCall = (...steps) => createToolCallReply('plan', { steps })
const readPlanCall = createToolCallReply('plan')
const partialPlanCall = createPlanCall(
  createStep('Read', 'done', 'saw main.c'),
  createStep('Fix', 'active'),
  createStep('Test', 'pending'),
)
const expectedChecklist = '[x] Read (saw main.c)\n[>] Fix\n[ ] Test'

async function getToolResults(t, calls) {
  const fixture = await createFixture(t, [...calls, 'ok'])
  const { code, stderr } = await fixture.run(['go'])
  assert.equal(code, 0, stderr)
  return fixture.getToolResults()
}

test('a plan is created, read and updated without approval', async (t) => {
  const updateCall = createPlanCall(
    createStep('Read', 'done'),
    createStep('Fix', 'skipped', 'not\nneeded'),
    createStep('Test it', 'active'),
  )
  assert.deepEqual(await getToolResults(t, [readPlanCall, partialPlanCall, createPlanCall(), updateCall]), [
    'There is no plan.',
    expectedChecklist,
    expectedChecklist,
    '[x] Read (saw main.c)\n[-] Fix (not needed)\n[>] Test it',
  ])
})

test('an invalid update is rejected and leaves the plan unchanged', async (t) => {
  const readStep = createStep('Read', 'done')
  const invalidCases = [
    [
      createPlanCall(readStep, createStep('Fix', 'active'), createStep('Test', 'active')),
      /Only one step can be active/,
    ],
    [createPlanCall(createStep('Fix', 'active')), /"Read" is done.*\n\[x\] Read/],
    [createPlanCall(createStep('Read', 'pending')), /"Read" is done/],
    [createPlanCall(readStep, createStep('Fix', 'active'), createStep(' Fix', 'pending')), /a unique, non-empty title/],
    [createPlanCall(readStep, createStep('', 'active')), /a unique, non-empty title/],
    [createPlanCall(readStep, createStep('x'.repeat(501), 'active')), /501 characters\. Expected at most 500/],
    [
      createPlanCall(...Array.from({ length: 51 }, (_, index) => createStep(`${index}`, 'pending'))),
      /51 steps\. Expected at most 50/,
    ],
    [createPlanCall(readStep, createStep('Fix', 'stuck')), /Invalid status "stuck"/],
    [createToolCallReply('plan', { checklist: [readStep] }), /Unexpected argument "checklist"/],
    [createToolCallReply('plan', { plan: '1. Read 2. Fix' }), /Unexpected argument "plan"/],
  ]
  const results = await getToolResults(t, [partialPlanCall, ...invalidCases.map(([reply]) => reply), readPlanCall])
  for (const [index, [, message]] of invalidCases.entries()) {
    assert.match(results[index + 1], /^Error: /)
    assert.match(results[index + 1], message)
  }
  assert.equal(results.at(-1), expectedChecklist)
})

test("argument names and statuses of other agents' to-do tools are accepted", async (t) => {
  const createSteps = (titleKey, ...statuses) =>
    statuses.map((status, id) => ({ id, [titleKey]: `Step ${id}`, status }))
  const argumentVariants = [
    { steps: createSteps('title', 'completed', 'in_progress', 'pending', 'skipped') },
    { todos: createSteps('content', 'completed', 'in_progress', 'pending', 'cancelled'), steps: [] },
    { plan: createSteps('step', 'Done', 'In Progress', '', 'canceled'), explanation: 'why' },
    { todoList: createSteps('description', 'complete', 'in-progress', 'not-started', 'skip'), operation: 'write' },
    { todos: JSON.stringify(createSteps('content', 'finished', 'doing', undefined, 'dropped')) },
    { todos: [{ content: 'Step 1', status: 'in_progress', activeForm: 'Stepping', priority: 'high' }], merge: true },
  ]
  const results = await getToolResults(
    t,
    argumentVariants.map((args) => createToolCallReply('plan', args)),
  )
  assert.deepEqual(results, Array(argumentVariants.length).fill('[x] Step 0\n[>] Step 1\n[ ] Step 2\n[-] Step 3'))
})

test('evidence may be omitted and added later', async (t) => {
  const calls = [
    createPlanCall(createStep('A', 'done', ''), createStep('B', 'done', null)),
    createPlanCall(createStep('A', 'done', 'seen'), createStep('B', 'done')),
  ]
  assert.deepEqual(await getToolResults(t, calls), ['[x] A\n[x] B', '[x] A (seen)\n[x] B'])
})

test('evidence is immutable, and a finished plan can be replaced', async (t) => {
  const calls = [
    createPlanCall(createStep('A', 'done', 'first')),
    createPlanCall(createStep('A', 'done', 'second')),
    createPlanCall(createStep('B', 'active')),
  ]
  assert.deepEqual(await getToolResults(t, calls), ['[x] A (first)', '[x] A (first)', '[>] B'])
})

test('the plan is stored per conversation and persists across resume and compaction', async (t) => {
  const fixture = await createFixture(t, [partialPlanCall, 'ok'])
  const readPlan = async (args) => {
    fixture.provider.script = ({ body }) => (body.messages.at(-1).role === 'tool' ? 'ok' : readPlanCall)
    await fixture.run([...args, 'show'])
    return fixture.getToolResults().at(-1)
  }
  await fixture.run(['-s', 'work', 'go'])
  assert.equal(await readPlan(['-s', 'other']), 'There is no plan.')
  assert.equal(await readPlan(['-s', 'work']), expectedChecklist)

  fixture.provider.script = ['A summary.']
  await fixture.run(['-s', 'work', 'filler '.repeat(2000)])
  assert.equal((await fixture.run(['-s', 'work', '/compact'])).code, 0)
  const { messages } = JSON.parse((await fixture.run(['-s', 'work', '/state'])).stdout)
  assert.ok(messages.some(({ role, content }) => role === 'user' && content.includes(expectedChecklist)))
  assert.equal(await readPlan(['-s', 'work']), expectedChecklist)
})

test('/undo reverts a plan update', async (t) => {
  const finishedPlanCall = createPlanCall(createStep('Read', 'done'), createStep('Fix', 'done', 'wrongly'))
  const fixture = await createFixture(t, [partialPlanCall, 'ok', finishedPlanCall, 'ok', readPlanCall, 'ok'])
  for (const args of [['go'], ['-c', 'more'], ['/undo'], ['-c', 'show']]) await fixture.run(args)
  assert.equal(fixture.getToolResults().at(-1), expectedChecklist)
})

test('the terminal displays the checklist with control sequences escaped', async (t) => {
  const fixture = await createFixture(t, [
    createPlanCall(createStep('Read', 'done', 'seen'), createStep('Fix \x1b]0;title\x07', 'active')),
    'ok',
  ])
  const terminal = await fixture.terminal(['go'])
  assert.equal(await terminal.done, 0)
  assert.match(terminal.text(), /\[x\] Read \(seen\)\n.*\[>\] Fix/)
  assert.ok(!terminal.raw.includes('\x1b]0;title'))
})
