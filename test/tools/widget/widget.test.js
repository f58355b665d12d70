import assert from 'node:assert/strict'
import { appendFileSync, existsSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../../support/fixture.js'
import { KEYS, toControlKey } from '../../support/terminal.js'

const [pageUp, pageDown] = ['\x1b[5~', '\x1b[6~']
const createEmitSource = (value) => `(defcomponent c () (every 1 (emit ${JSON.stringify(value)})))`
const createItems = (itemCount) => Array.from({ length: itemCount }, (_, index) => `item ${index}.`)
const countOccurrences = (terminal, text) => terminal.text().split(text).length - 1

/** Starts a turn in which the model calls the widget tool once per round, with each element of `calls`. */
async function startWidgetTurn(t, calls, { flags = [], prepare, ...screen } = {}) {
  const fixture = await createFixture(t, [
    ...[calls].flat().map((args) => createToolCallReply('widget', args)),
    'Noted.',
  ])
  await prepare?.(fixture)
  const terminal = await fixture.terminal([...flags, 'go'], screen)
  async function waitForResults() {
    await terminal.waitFor('Noted.')
    assert.equal(await terminal.done, 0)
    return fixture.getToolResults()
  }
  return { box: fixture, terminal, waitForResults }
}

test('a bundled component runs in the scrollback without approval', async (t) => {
  const props = { title: 'Fruit', items: ['apple', '梨', 'plum'], selected_index: 2 }
  const { box: fixture, terminal, waitForResults } = await startWidgetTurn(t, { name: 'radio-list', props })
  await terminal.waitFor('Fruit\n  ( ) apple\n  ( ) 梨\n> (•) plum\n')
  assert.equal(terminal.cell('Fruit').getFgColor(), 6)
  terminal.type(`k ${KEYS.enter}`)
  assert.deepEqual(await waitForResults(), ['["梨",1]'])
  assert.match(terminal.text(), /Fruit\n {2}\( \) apple\n> \(•\) 梨\n {2}\( \) plum\n/)
  assert.equal(countOccurrences(terminal, 'apple'), 1)
  assert.doesNotMatch(terminal.raw, /\x1b\[\?1049h/)
  assert.ok(terminal.raw.lastIndexOf('\x1b[?25h') > terminal.raw.lastIndexOf('\x1b[?25l'))
  const definition = fixture.requests[0].body.tools.find((tool) => tool.function.name === 'widget').function
  assert.ok(JSON.stringify(definition).length <= 380)
})

test('Escape, Ctrl-C and Ctrl-D cancel regardless of key bindings', async (t) => {
  const source = '(defcomponent c (title) (view (text title)) (bind :escape (emit 1)) (bind :any (emit 2)))'
  const cancelKeys = [KEYS.escape, toControlKey('c'), toControlKey('d')]
  const calls = cancelKeys.map((_, index) => ({ name: 'c', props: { title: `round ${index}` } }))
  const { terminal, waitForResults } = await startWidgetTurn(t, calls, {
    prepare: (fixture) => fixture.configure('widgets/c.lisp', source),
  })
  for (const [index, key] of cancelKeys.entries()) {
    await terminal.waitFor(`round ${index}`)
    terminal.type(key)
  }
  assert.deepEqual(await waitForResults(), ['null', 'null', 'null'])
})

test('a source is previewed, saved after approval, and reverted by /undo', async (t) => {
  const source = '(defcomponent hello ()\n  (view (text "Hello " "there"))\n  (bind :alt+x (emit :done)))'
  const { box: fixture, terminal, waitForResults } = await startWidgetTurn(t, { name: 'hello', source })
  const path = join(fixture.config, 'widgets/hello.lisp')
  await terminal.waitFor('(bind :alt+x (emit :done)))')
  assert.ok(!existsSync(path))
  await terminal.waitFor('Allow this?')
  terminal.type(KEYS.enter)
  await terminal.waitFor('Hello there')
  terminal.type('\x1bx')
  assert.deepEqual(await waitForResults(), ['"done"'])
  assert.equal(fixture.read(path), source)
  assert.equal((await fixture.run(['--yes', '/undo'])).code, 0)
  assert.ok(!existsSync(path))
})

test('an invalid call returns an error without prompting or saving', async (t) => {
  const invalidCalls = [
    [{ name: '../escape', source: createEmitSource(1) }, /Invalid name "\.\.\/escape"\. Expected at most 64 letters/],
    [{ name: 'c', source: `${createEmitSource(1)}\n)` }, /c\.lisp, line 2, column 1: unmatched \)/],
    [{ name: 'c', source: '(defcomponent c () (view (spacer 9999)))' }, /column 26: the view exceeds the limit/],
    [{ name: 'c', source: createEmitSource(1), scope: 'project' }, /not trusted.*\/trust/],
    [{ name: 'nothing' }, /Component "nothing" not found.*radio-list \(title items selected-index\)/],
    [{ name: 'radio-list', props: { options: [] } }, /Unknown prop options/],
  ]
  const { box: fixture, waitForResults } = await startWidgetTurn(
    t,
    invalidCalls.map(([args]) => args),
  )
  const resultTexts = await waitForResults()
  for (const [index, [, message]] of invalidCalls.entries()) assert.match(resultTexts[index], message)
  assert.ok(!existsSync(join(fixture.config, 'widgets')) && !existsSync(join(fixture.cwd, '.chat')))
})

test('files are read on each call and share their views, and an invalid file does not affect others', async (t) => {
  const edits = [
    ['widgets/radio-list.LISP', `\uFEFF; mine\r\n${createEmitSource('first')}\r\n`],
    ['widgets/radio-list.LISP', '(defcomponent c () (view (shared "second")))'],
    ['widgets/radio-list.LISP', '(defcomponent c ()'],
  ]
  const fixture = await createFixture(t, (_, index) => {
    if (!edits[index]) return 'Noted.'
    fixture.configure(...edits[index])
    return createToolCallReply('widget', { name: 'radio-list' })
  })
  fixture.configure('widgets/broken.lisp', '(')
  fixture.configure('widgets/views.lisp', '(defview shared (x) (text (emit x)))')
  assert.equal(await (await fixture.terminal(['go'])).done, 0)
  const [firstResult, secondResult, thirdResult] = fixture.getToolResults()
  assert.deepEqual([firstResult, secondResult], ['"first"', '"second"'])
  assert.match(thirdResult, /^Error: .*radio-list\.LISP, line 1, column 1: unclosed \(/)
})

test('a trusted project stores its own components, which take precedence', async (t) => {
  async function prepare(fixture) {
    fixture.configure('widgets/c.lisp', createEmitSource('user'))
    fixture.write('.chat/widgets/other.lisp', createEmitSource('other'))
    assert.equal((await fixture.run(['--yes', '/trust'])).code, 0)
  }
  const calls = [
    { name: 'c', source: createEmitSource('project'), scope: 'project' },
    { name: 'c' },
    { name: 'c', source: createEmitSource(1) },
  ]
  const { box: fixture, waitForResults } = await startWidgetTurn(t, calls, { flags: ['--yes'], prepare })
  const [saveResult, reloadResult, shadowedResult] = await waitForResults()
  assert.deepEqual([saveResult, reloadResult], ['"project"', '"project"'])
  assert.match(shadowedResult, /would shadow this component/)
  assert.equal(fixture.read('.chat/widgets/c.lisp'), createEmitSource('project'))
})

test('an input accepts letters that are key aliases, editing keys and pasted text', async (t) => {
  const source = `(defcomponent form () (state (a "") (b "") (at 0))
    (view (row (text "A: ") (input a :placeholder "name" :focus (= at 0))) (row (text "B: ") (input b :focus (= at 1))))
    (bind :tab (set! at 1)) (bind :down (cancel)) (bind :enter (emit (list a b))))`
  const { terminal, waitForResults } = await startWidgetTurn(t, { name: 'form', source }, { flags: ['--yes'] })
  await terminal.waitFor('A: name\nB:')
  terminal.type(`Hj 日🙂x${KEYS.left}\x7f${KEYS.tab}\x1b[200~one\rtwo\r\x1b[201~`)
  await terminal.waitFor('A: Hj 日x\nB: one two')
  terminal.type(KEYS.enter)
  assert.deepEqual(await waitForResults(), ['["Hj 日x","one two"]'])
})

test('an error in a binding closes the widget and returns its source location', async (t) => {
  const source = '(defcomponent c () (state (f (fn () (f))))\n(view (text "rea" "dy")) (every 1) (bind :enter (f)))'
  const { terminal, waitForResults } = await startWidgetTurn(t, { name: 'c', source }, { flags: ['--yes'] })
  await terminal.waitFor('ready')
  terminal.type(KEYS.enter)
  assert.match((await waitForResults())[0], /^Error: c\.lisp, line 1, column 37: more than 1000 levels deep/)
})

test('control sequences in props are escaped, and NO_COLOR disables color', async (t) => {
  const props = { title: 'Pick\x1b]0;title\x07', items: ['one\x1b[8mhidden'] }
  const { terminal, waitForResults } = await startWidgetTurn(
    t,
    { name: 'radio-list', props },
    { env: { NO_COLOR: '1' } },
  )
  await terminal.waitFor(/> \(•\) one.+8mhidden/)
  terminal.type(KEYS.enter)
  assert.deepEqual(JSON.parse((await waitForResults())[0]), [props.items[0], 0])
  assert.doesNotMatch(terminal.raw, /\x1b\]0;title|\x1b\[8mhidden|\x1b\[(3|9)\dm/)
})

test('a view taller than the screen scrolls to its focus, supports paging, and is never duplicated', async (t) => {
  const props = { items: createItems(50), 'selected-index': 30 }
  const { terminal, waitForResults } = await startWidgetTurn(t, { name: 'radio-list', props }, { rows: 12 })
  await terminal.waitFor('> (•) item 30.\nlines 22-31 of 51')
  terminal.type(pageUp)
  await terminal.waitFor('lines 12-21 of 51')
  terminal.type(pageDown.repeat(9))
  await terminal.waitFor('lines 42-51 of 51')
  terminal.type(KEYS.down)
  await terminal.waitFor('> ( ) item 31.')
  terminal.type(` ${KEYS.enter}`)
  assert.deepEqual(await waitForResults(), ['["item 31.",31]'])
  assert.equal(terminal.text().match(/\) item \d+/g).length, 10)
})

test('a tall view without focus scrolls to the lines that a key changed', async (t) => {
  const source = `(defcomponent c (items) (state (at 0))
    (view (each x items (text (if (= at __index__) "> " "  ") x))) (bind :down (set! at (+ at 1))))`
  const { terminal } = await startWidgetTurn(
    t,
    { name: 'c', source, props: { items: createItems(50) } },
    { rows: 12, flags: ['--yes'] },
  )
  await terminal.waitFor('> item 0.')
  terminal.type(KEYS.down.repeat(25))
  await terminal.waitFor('> item 25.')
})

test('a resize redraws in place and preserves the preceding output', async (t) => {
  const source =
    '(defcomponent c () (view (row (item :grow 1 (text "le" "ft")) (text "right")) (text "x" (repeat "日" 99))))'
  const { terminal } = await startWidgetTurn(t, { name: 'c', source }, { cols: 80, rows: 30, flags: ['--yes'] })
  const formatFrame = (width) => `left${' '.repeat(width - 9)}right\nx${'日'.repeat(Math.floor((width - 1) / 2))}`
  await terminal.waitFor(formatFrame(80))
  const precedingOutput = terminal.text().replace(formatFrame(80), '')
  for (const width of [20, 61, 80]) {
    terminal.resize(width)
    await terminal.waitFor(formatFrame(width))
  }
  assert.equal(terminal.text(), precedingOutput + formatFrame(80))
})

test('a gauge tracks the progress file of a job', async (t) => {
  const args = { name: 'progress-gauge', props: { value: 0, total: 4 }, follow: 'job.progress' }
  const { box: fixture, terminal, waitForResults } = await startWidgetTurn(t, args)
  await terminal.waitFor(' 0%')
  const path = fixture.write('job.progress', '{"status": "copying"}\r\nother output\n{"value": 1}\n{"val')
  await terminal.waitFor('25% copying')
  appendFileSync(path, 'ue": 3}\n{"done": true}\n')
  assert.deepEqual(await waitForResults(), ['3'])
  assert.match(terminal.text(), /75% copying/)
})

test('a progress file is subject to the read permission rules', async (t) => {
  function prepare(fixture) {
    fixture.configure('config.yaml', { permissions: { deny: ['read(private/*)'] } })
    for (const path of ['credentials.json', 'private/a.progress', '../outside.progress'])
      fixture.write(path, '{"value": 100}')
    symlinkSync('credentials.json', join(fixture.cwd, 'link.progress'))
  }
  const paths = ['credentials.json', 'link.progress', 'private/a.progress', '../outside.progress']
  const calls = paths.map((follow) => ({ name: 'progress-gauge', follow }))
  const resultTexts = await (await startWidgetTurn(t, calls, { prepare })).waitForResults()
  const expectedErrors = [/must end in \.progress/, /must end in \.progress/, /a rule denies/, /needs approval/]
  for (const [index, expectedError] of expectedErrors.entries()) assert.match(resultTexts[index], expectedError)
})

test('a signal terminates a running widget and restores the terminal', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('widget', { name: 'progress-gauge', props: { value: 1 } }),
    'Noted.',
  ])
  const terminal = await fixture.terminal(['go'])
  await terminal.waitFor(' 1%')
  process.kill(terminal.pid, 'SIGTERM')
  assert.equal(await terminal.done, 143)
  assert.ok(terminal.raw.lastIndexOf('\x1b[?25h') > terminal.raw.lastIndexOf('\x1b[?25l'))
  assert.equal(terminal.screen.modes.bracketedPasteMode, false)
})

test('Ctrl-Z restores the terminal and fg resumes, in a widget and in a prompt', async (t) => {
  const calls = [
    createToolCallReply('widget', { name: 'rotary-encoder' }),
    createToolCallReply('ask', { questions: [{ message: 'Name?' }] }),
  ]
  const fixture = await createFixture(t, [...calls, 'Noted.'])
  const createResumeCommand = (label) => `stty -a | grep -q ' icanon' && echo cooked ${label}; fg`
  const terminal = await fixture.terminal(
    `set -m; chat go; ${createResumeCommand('once')}; ${createResumeCommand('twice')}`,
  )
  await terminal.waitFor('100  0')
  terminal.type(KEYS.up + toControlKey('z'))
  await terminal.waitFor(/cooked once.*100 {2}1/s)
  terminal.type(KEYS.up + KEYS.enter)
  await terminal.waitFor('◆  Name?')
  terminal.type(toControlKey('z'))
  await terminal.waitFor(/cooked twice.*◆ {2}Name\?/s)
  terminal.type(`Ada${KEYS.enter}`)
  assert.equal(await terminal.done, 0)
  assert.deepEqual(fixture.getToolResults(), ['2', '["Ada"]'])
})

test('the result is returned even if the last frame fails to render', async (t) => {
  const source =
    '(defcomponent c () (state (n 1)) (view (text "rea" "dy") (spacer n)) (bind :enter (emit (set! n 9999))))'
  const { terminal, waitForResults } = await startWidgetTurn(t, { name: 'c', source }, { flags: ['--yes'] })
  await terminal.waitFor('ready')
  terminal.type(KEYS.enter)
  assert.deepEqual(await waitForResults(), ['9999'])
})
