// Tests evaluation, rendering and errors of the widget language without a terminal.

import '../../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import stringWidth from 'string-width'
import { BUILTINS as builtins } from '../../../tools/widget/builtins.ts'
import { ComponentInstance } from '../../../tools/widget/instance.ts'
import { runWithStepBudget, WidgetError } from '../../../tools/widget/limits.ts'
import { compileModule, linkModule } from '../../../tools/widget/module.ts'
import { iterateGraphemes } from '../../../tools/widget/width.ts'
import { projectRoot } from '../../support/fixture.js'

function createInstance(source, props = {}) {
  const module = compileModule(source, 'test.lisp')
  linkModule(module, [])
  return module.components[0] && new ComponentInstance(module.components[0], props, (rawText) => rawText)
}
const createComponent = (clauses, props = {}) =>
  createInstance(`(defcomponent c (${Object.keys(props).join(' ')}) ${clauses})`, props)
const loadBundledComponent = (name, props) =>
  createInstance(readFileSync(join(projectRoot, 'widgets', `${name}.lisp`), 'utf8'), props)
const evaluateExpression = (expression, props) =>
  JSON.parse(createComponent(`(state (it (emit ${expression})))`, props).result)
const getLineText = ({ spans }) => spans.map(({ text }) => text).join('')
const renderLines = (instance, width = 20) => instance.render(width).map((line) => getLineText(line).trimEnd())

/** Sends `keyNames` to `instance`, and returns its current result. A one-character name is sent as text input. */
function pressKeys(instance, ...keyNames) {
  for (const name of keyNames)
    instance.handleKey([...name].length === 1 ? { name: name.toLowerCase(), text: name } : { name })
  return instance.result && JSON.parse(instance.result)
}

test('expressions evaluate to the expected values', () => {
  const cases = [
    ['(list 1 -2.5 .5 true false nil () :ok)', [1, -2.5, 0.5, true, false, null, null, 'ok']],
    [`; comment )\n${String.raw`"a\n\t\"\\\q;)"`}`, 'a\n\t"\\q;)'],
    ["(list 'a '(1 (b nil)) (quote ()))", ['a', [1, ['b', null]], []]],
    ['(list (+) (+ 1 "2" "x" nil true) (- 3) (- 9 1 2) (* 2 3 4) (/ 1 4) (/ 1 0))', [0, 4, -3, 6, 24, 0.25, 0]],
    ['(list (mod 7 3) (mod -1 3) (mod 1 0) (abs -2) (round 1.5) (floor 1.9) (ceil 1.1))', [1, -1, 0, 2, 2, 1, 2]],
    ['(list (min 3 1 2) (max 3 1 2) (clamp 9 0 5) (ratio 15 0 10) (ratio 0 2 2))', [1, 3, 5, 1.5, 1]],
    [
      '(list (< 1 2) (> 1 2) (<= 2 2) (>= 1 2) (not 0) (not "") (not (list)))',
      [true, false, true, false, true, true, false],
    ],
    ['(list (= "a" "b") (= nil 0) (= "" 0) (= :a :b) (= (list 1) (list 2)) (= "1" "01"))', Array(6).fill(false)],
    ['(list (= "a" "a") (= 1 "1") (= :a :a) (= nil nil) (= (list 1 (list 2)) \'(1 (2))))', Array(5).fill(true)],
    ['(let ((n 0)) (list (and 0 (set! n 1)) (or 0 "x" (set! n (+ n 1))) (or) n))', [false, 'x', false, 2]],
    [
      '(list (str "a" 1 nil (list 2 3) :k) (join ", " \'(a b)) (repeat "ab" 2) (repeat "a" -1))',
      ['a123:k', 'a, b', 'abab', ''],
    ],
    ['(list (pad 7 3 0) (pad-end "日" 4 ".") (pad "abc" 2) (pad "a" 4 "xy"))', ['007', '日..', 'abc', 'xyxa']],
    [
      '(list (len "e\u0301👩‍👩‍👧") (len \'(1 2 3)) (len 5) (nth \'(a b) 1) (nth \'(a) 3) (nth "ab" 0))',
      [2, 3, 0, 'b', null, null],
    ],
    ['(let ((l \'(a b c))) (join " " (list (append l \'d) (slice l 1) (slice l 0 -1) l)))', 'abcd bc ab abc'],
    ['(let ((l \'(a b c))) (join " " (list (swap l 0 2) (swap l 0 3) (splice-move l 0 2) l)))', 'cba abc bca abc'],
    [
      '(list (if 0 1 2) (if nil 1) (when 1 2 3) (cond (0 1) (else 2 3)) (cond (0 1)) (do))',
      [2, null, 3, 3, null, null],
    ],
    ['(let ((a 1) (b (+ a 1))) (let ((a 5)) (set! a 6) (set! b 7)) (set! fresh 8) (list a b fresh))', [1, 7, 8]],
    ['(let ((next (let ((n 0)) (fn () (set! n (+ n 1)))))) (next) (list (next) ((fn (a b) b) 1)))', [2, null]],
    ['(let ((count (fn (n) (if (= n 0) 0 (+ 1 (count (- n 1))))))) (count 300))', 300],
    ['(let ((max 3) (apply (fn (f) (f 1 2)))) (list (max max 2) (apply +)))', [3, 3]],
  ]
  for (const [expression, expected] of cases) assert.deepEqual(evaluateExpression(expression), expected, expression)
  assert.equal(builtins.size, 34)
})

test('props are plain data, and accept kebab-case, snake_case and camelCase keys', () => {
  const fieldExpression =
    '(list (field o "a") (field o "constructor") (field o "__proto__") (field \'(1) "length") (= o p) o)'
  assert.deepEqual(evaluateExpression(fieldExpression, { o: { a: [1] }, p: { a: [1] } }), [
    [1],
    null,
    null,
    null,
    true,
    { a: [1] },
  ])
  const echoSource =
    '(defcomponent c (selected-index constructor) (state (it (emit (list selected-index constructor)))))'
  for (const key of ['selected-index', 'selected_index', 'selectedIndex']) {
    assert.equal(createInstance(echoSource, { [key]: 0 }).result, '[0,null]')
  }
})

test('layout nodes render the expected lines', () => {
  const cases = [
    ['(text "a" 1) (spacer) (text "b\\nc") (spacer 2)', ['a1', '', 'b', 'c', '', '']],
    ['(row (col (text "a") (text "bbb")) (text "c"))', ['a  c', 'bbb']],
    ['(flex-col :gap 1 (text "a") (when nil (text "x")) (each x \'(b c) (text x __index__)))', ['a', '', 'b0', 'c1']],
    [
      '(flex-row :gap 1 (item :basis 3 (text "abcdef")) (item :grow 1 (text "g")) (text "|"))',
      ['abc g              |'],
    ],
    ['(row (item :grow 1 (text "a")) (item :basis 4 :grow 3 (text "b")))', ['a   b']],
    ['(grid (text "a") (text "0123456789ab") (text "c"))', ['a          012345678', 'c']],
    ['(grid :columns 9 :gap 0 (text "abcdef") (text "g"))', ['abcdg']],
    ['(bar 0.5 :width 5) (bar 9 :width 3 :cursor "o" :fill "=") (bar -1)', ['━━●──', '==o', `●${'─'.repeat(19)}`]],
    ['(row (bar 0.5 :width 6 :cursor "🙂" :fill "日" :empty "本") (text "|"))', ['日🙂本|']],
    [
      '(row (col (text "日本") (text "👩‍👩‍👧") (text "e\u0301")) (col (text "|") (text "|") (text "|")))',
      ['日本|', '👩‍👩‍👧  |', 'e\u0301   |'],
    ],
    ['(row (item :basis 3 (text "日本")) (text "|")) (text "x" (repeat "日" 50))', ['日 |', `x${'日'.repeat(9)}`]],
    ['(let ((l \'(a b)) (mark "-")) (each x l (text mark x)))', ['-a', '-b']],
    [
      '(if nil (text "a") (do (text "b") (text "c"))) (cond (0 (text "d")) (else (text "e"))) (if 0 (text "f") nil)',
      ['b', 'c', 'e'],
    ],
  ]
  for (const [nodes, expected] of cases)
    assert.deepEqual(renderLines(createComponent(`(view ${nodes})`)), expected, nodes)
})

test("a view can access its parameters and its caller's scope, also inside each", () => {
  const text = `(defcomponent c () (state (mark "*")) (view (rows '(a b)) (use rows '(c)) (use "rows")))
    (ignored form) (defview rows (items) (each x items (text mark x)))`
  assert.deepEqual(renderLines(createInstance(text)), ['*a', '*b', '*c'])
})

test('every style syntax applies the style without rendering it as text', () => {
  const styleVariants = [
    '"x" :red',
    ':red "x"',
    '"x" :red true',
    '"x" :style :red',
    '"x" :style "red"',
    '"x" (if 1 :red :dim)',
  ]
  for (const variant of [...styleVariants, '"x" :red :bold false']) {
    assert.deepEqual(
      createComponent(`(view (text ${variant}))`).render(1)[0].spans,
      [{ text: 'x', width: 1, style: 'red' }],
      variant,
    )
  }
})

test('the first matching key binding runs, with aliases and case-insensitive names', () => {
  const keys = [':left', '"a"', ':UP', 'q', '1', '" "', ':ctrl+x']
  const bindClauses = keys.map((key, index) => `(bind ${key} (set! seen (str seen ${index})))`).join('')
  const instance = createComponent(
    `(state (seen "")) ${bindClauses} (bind :enter (emit seen) (emit 0)) (bind :any (set! seen (str seen __key__)))`,
  )
  assert.equal(pressKeys(instance, 'h', 'a', 'k', 'Q', '1', 'space', 'ctrl+x', 'Z', 'tab', 'enter', 'q'), '0023456Ztab')
  assert.equal(pressKeys(createComponent('(bind :enter (cancel))'), 'enter'), null)
})

test('timer periods are defaulted and clamped', () => {
  const { timers } = createComponent('(state (ms 40)) (every ms) (every 0) (every -5) (every 1e12)')
  assert.deepEqual(
    timers.map(({ period }) => period),
    [40, 1000, 1, 2 ** 31 - 1],
  )
})

test('an input edits by grapheme, and scrolls to its caret', () => {
  const instance = createComponent(
    '(state (s "a👩‍👩‍👧")) (view (input s :width 5)) (bind :up (set! s "one two")) (bind :enter (emit s))',
  )
  pressKeys(instance, 'left', 'h', 'right', 'k', 'home', 'delete')
  assert.deepEqual(renderLines(instance), ['h👩‍👩‍👧k'])
  pressKeys(instance, 'end', 'backspace', 'backspace', ...'123456')
  assert.deepEqual(renderLines(instance), ['3456'])
  assert.equal(
    pressKeys(instance, 'up', 'ctrl+w', '2', 'ctrl+a', 'right', 'ctrl+u', 'ctrl+e', 'left', 'ctrl+k', 'enter'),
    'ne ',
  )
})

test('invalid source is rejected at compile time, with its line and column', () => {
  const wrapInComponent = (clause) => `(defcomponent c ()\n  ${clause})`
  const cases = [
    ['(defview v ())\n )', 'line 2, column 2: unmatched )'],
    ['\uFEFF; note\r\n\r\n (defview v ()', 'line 3, column 2: unclosed ('],
    ['"a\nb" "c', 'line 2, column 4: unterminated string'],
    ["(a ')", "column 4: expected a form after '"],
    ['('.repeat(5000), 'column 101: lists are nested more than 100 deep'],
    [' '.repeat(100_001), 'larger than 100000 bytes'],
    ['(+ 1 2)', 'expected at least one (defcomponent'],
    ['(defcomponent c (state (a 1)))', 'column 24: expected a name'],
    [wrapInComponent('(bind :up (emit cuont))'), 'line 2, column 19: unknown name cuont'],
    [wrapInComponent('(bind :up (map 1))'), 'column 14: unknown name map; the builtins are + -'],
    [wrapInComponent('(bind :up (clamp 1 2))'), 'column 14: expected (clamp n low high), but found 2 arguments'],
    [wrapInComponent('(bind :up (if 1))'), 'column 13: expected (if test then else?)'],
    [wrapInComponent('(bind :up (let (a 1) a))'), 'column 19: expected (name value)'],
    [wrapInComponent('(bind :up (emit (1 2)))'), 'column 20: expected a function'],
    [wrapInComponent('(bind :upp)'), 'column 9: expected a key'],
    [wrapInComponent('(on :up)'), 'column 3: expected (state ...)'],
    [wrapInComponent('(view (when nil (box)))'), 'column 19: unknown node or view box; the nodes are text'],
    [wrapInComponent('(view "hi")'), 'column 9: expected a node'],
    [wrapInComponent('(view (text "a" :pink))'), 'column 19: unknown option :pink for text'],
    [wrapInComponent('(state (a 1)) (view (text :bold a))'), 'column 23: expected the content before the options'],
    [wrapInComponent('(view (bar 1 :width))'), 'column 16: expected a value after :width'],
    [`(defview v (a))${wrapInComponent('(view (v 1 2))')}`, 'column 9: too many arguments for (v a)'],
    [wrapInComponent('(every 1)'.repeat(101)), 'more than 100 timers'],
  ]
  for (const [text, message] of cases) {
    const compileSource = () => linkModule(compileModule(text, 'test.lisp'), [])
    assert.throws(compileSource, (error) => error.message.includes(message) || assert.fail(error.message), message)
  }
})

test('a running component throws at each limit, with a source location', () => {
  const doublingState = '(state (f (fn (x n) (if n (f (list x x) (- n 1)) x))))'
  const cases = [
    ['(state (f (fn () (f))) (x (f)))', /levels deep/],
    ['(view (loop))) (defview loop () (col (loop))', /levels deep|steps/],
    ['(state (f (fn (n) (when n (f (- n 1)) (f (- n 1))))) (x (f 60)))', /1000000 steps/],
    [`${doublingState} (view (text (f "" 60)))`, /1000000 steps/],
    [`${doublingState} (view (text (= (f 1 60) (f 1 60))))`, /1000000 steps/],
    [`${doublingState} (view (text (emit (f 1 60))))`, /steps|length \d+ exceeds the limit/],
    ['(view (text (repeat "ab" 1e9)))', /length \d+ exceeds the limit of 100000/],
    ['(view (text (pad "" 1e9)))', /length \d+ exceeds the limit of 100000/],
    ['(view (spacer 1e9))', /exceeds the limit of 5000 lines/],
    ['(view (flex-col :gap 4000 (text) (text) (text)))', /exceeds the limit of 5000 lines/],
    ['(view (text (* 1e200 1e200)))', /numeric overflow/],
    ['(view (text (fn ())))', /cannot display or emit a function/],
    ['(view (text "a" :style :pink))', /unknown style pink/],
    ['(view (let ((s "")) (input s)))', /state variable/],
    ['(state (a b) (b 1))', /b is not defined in this scope/],
    ['(state (a 1) (b (a)))', /a is not a function/],
  ]
  for (const [clauses, message] of cases) {
    assert.throws(() => createComponent(clauses).render(80), message, clauses)
    assert.throws(() => createComponent(clauses).render(80), /^Error: test\.lisp, line 1, column \d+: /, clauses)
  }
})

test('ticks cannot accumulate unbounded state in lists or closures', () => {
  for (const growthExpression of [
    '(list x (repeat "a" 90000))',
    '(let ((old x) (big (repeat "a" 90000))) (fn () old))',
  ]) {
    const [{ tick }] = createComponent(`(state (x nil)) (every 1 (set! x ${growthExpression}))`).timers
    assert.throws(() => Array.from({ length: 20 }, tick), /the variables contain more than/)
  }
})

test('the bundled components render and emit the expected values', () => {
  const items = Array.from({ length: 4000 }, (_, index) => `item number ${index}`)
  assert.equal(loadBundledComponent('radio-list', { items }).render(200).length, 4001)
  assert.deepEqual(pressKeys(loadBundledComponent('radio-list', { items, selectedIndex: 2 }), 'down', 'enter'), [
    items[2],
    2,
  ])
  assert.deepEqual(pressKeys(loadBundledComponent('radio-list', { items }), 'up', 'j', 'space', 'enter'), [items[1], 1])
  assert.equal(pressKeys(loadBundledComponent('radio-list'), 'down', 'enter'), null)
  assert.equal(
    pressKeys(loadBundledComponent('rotary-encoder', { max: 1, step: 0.1 }), 'down', 'up', 'right', 'l', 'enter'),
    0.3,
  )
  assert.equal(
    pressKeys(loadBundledComponent('rotary-encoder', { min: -5, max: 0, value: -1 }), 'up', 'up', 'left', 'enter'),
    -1,
  )
  const gauge = loadBundledComponent('progress-gauge', { seconds: 0.2 })
  gauge.timers[0].tick()
  assert.deepEqual(renderLines(gauge, 80), [`${'█'.repeat(15)}${'░'.repeat(15)}  50%`])
  gauge.timers[0].tick()
  assert.equal(gauge.result, '100')
})

test('the examples in the skill and the manual run successfully', () => {
  const [skill, manual] = ['skills/widgets/SKILL.md', 'docs/builtin-tools.md'].map((path) =>
    readFileSync(join(projectRoot, path), 'utf8'),
  )
  const [checklist, form, counter, ...extraExamples] = [...(skill + manual).matchAll(/```lisp\n(.*?)```/gs)].map(
    ([, text]) => text,
  )
  assert.deepEqual(extraExamples, [])
  const keys = ['space', 'down', 'space', 'down', 'space', 'up', 'space', 'enter']
  assert.deepEqual(pressKeys(createInstance(checklist, { items: ['a', 'b', 'c'] }), ...keys), ['a', 'c'])
  assert.deepEqual(pressKeys(createInstance(form, { directory: 'd' }), 'enter', 'a', 'tab', 'b', 'enter'), ['d/a', 'b'])
  assert.equal(pressKeys(createInstance(counter), 'up', 'enter'), 1)
  assert.ok(skill.match(/^description: (.*)/m)[1].length < 90)
  const words = new Set(skill.split(/[\s`()]+/))
  for (const name of builtins.keys()) assert.ok(words.has(name), name)
})

const fuzzOptions = { seed: 6, numRuns: Number(process.env.FUZZ_RUNS ?? 500) }

/** Runs `source` with sample input. Returns `false` on a `WidgetError` with a location, and rethrows other errors. */
function runSource(source) {
  try {
    const instance = createInstance(source, { a: [1, '日本', { k: [] }], b: 2 })
    for (const key of instance ? ['x', 'up', 'backspace'] : []) {
      for (const line of instance.render(17) ?? []) assert.equal(stringWidth(getLineText(line)), 17)
      pressKeys(instance, key)
      for (const { tick } of instance.timers) tick()
    }
    if (instance?.result) JSON.parse(instance.result)
    return true
  } catch (error) {
    if (!(error instanceof WidgetError && error.location)) throw error
    return false
  }
}

test('fuzz: a mutated source either runs or throws an error with a source location', async () => {
  const originalSource = readFileSync(join(projectRoot, 'widgets/radio-list.lisp'), 'utf8')
  const insertionArbitrary = fc.oneof(fc.constantFrom(...'()"\';\\: \n'), fc.string({ unit: 'binary', maxLength: 3 }))
  const mutationsArbitrary = fc.array(fc.tuple(fc.nat(originalSource.length), fc.nat(12), insertionArbitrary), {
    minLength: 1,
    maxLength: 4,
  })
  const applyMutation = (text, [offset, length, insertedText]) =>
    text.slice(0, offset) + insertedText + text.slice(offset + length)
  // Control characters are removed, because escaping them is the terminal's responsibility.
  const stripControlCharacters = (text) => text.replace(/[^\n\p{L}\p{N}\p{P}\p{S} ]/gu, '')
  await fc.assert(
    fc.property(
      mutationsArbitrary,
      (edits) => void runSource(stripControlCharacters(edits.reduce(applyMutation, originalSource))),
    ),
    fuzzOptions,
  )
})

test('fuzz: generated programs neither hang nor crash, and fill their width exactly', async () => {
  const createForm = (...parts) =>
    fc
      .tuple(...parts.map((part) => (typeof part === 'string' ? fc.constant(part) : part)))
      .map((elements) => `(${elements.join(' ')})`)
  const name = fc.constantFrom('a', 'b', 's')
  const atom = fc.constantFrom(...'a b s f 0 1 -1 0.5 7 1e5 1e300 nil true :red "" "日🙂" "x\\ny"'.split(' '), "'(1 2)")
  const { expression, node } = fc.letrec((tie) => {
    const [expressionRef, nodeRef] = [tie('expression'), tie('node')]
    const calls = [...builtins].map(([head, { minArgumentCount, maxArgumentCount }]) =>
      createForm(head, ...Array(Math.min(maxArgumentCount, minArgumentCount + 1)).fill(expressionRef)),
    )
    const specialForms = [
      createForm('if', expressionRef, expressionRef, expressionRef),
      createForm('set!', name, expressionRef),
      createForm('fn (a)', expressionRef),
      createForm('f', expressionRef),
      createForm('emit', expressionRef),
    ]
    const leafNode = fc.oneof(
      createForm('text', expressionRef, expressionRef),
      createForm('bar', expressionRef, ':width', expressionRef, ':fill', expressionRef),
      createForm('spacer', expressionRef),
      createForm('input s :width', expressionRef),
    )
    const containerNodes = [
      createForm(fc.constantFrom('flex-row', 'flex-col'), ':gap', expressionRef, nodeRef, nodeRef),
      createForm('item :basis', expressionRef, ':grow', expressionRef, nodeRef),
      createForm('grid :columns', expressionRef, nodeRef, nodeRef),
      createForm('each b', expressionRef, nodeRef),
      createForm('let', createForm(createForm('b', expressionRef)), nodeRef),
      createForm('when', expressionRef, createForm('v', expressionRef)),
    ]
    return {
      expression: fc.oneof({ maxDepth: 3 }, { arbitrary: atom, weight: 40 }, ...calls, ...specialForms),
      node: fc.oneof({ maxDepth: 4 }, leafNode, ...containerNodes),
    }
  })
  const state = createForm('state (s "")', createForm('f', createForm('fn (b)', expression)))
  const componentSource = createForm(
    'defcomponent c (a b)',
    state,
    createForm('view', node),
    createForm('bind :any', expression),
    createForm('every 1', expression),
  )
  let completedCount = 0
  await fc.assert(
    fc.property(componentSource, createForm('defview v (b)', node), (componentText, viewText) => {
      if (runSource(componentText + viewText)) completedCount++
    }),
    fuzzOptions,
  )
  assert.ok(completedCount > fuzzOptions.numRuns / 4, `only ${completedCount} programs ran to the end`)
})

test('long text is segmented into the same graphemes as by Intl.Segmenter', async () => {
  const graphemeArbitrary = fc.array(fc.constantFrom('a', 'e\u0301', '👩‍👩‍👧', '🇯🇵', '👍🏽', '日', 'x'.repeat(99)), {
    size: 'large',
  })
  const assertSegmentation = (text) => {
    const expected = Array.from(new Intl.Segmenter().segment(text), ({ segment }) => segment)
    assert.deepEqual(
      runWithStepBudget(() => [...iterateGraphemes(text)]),
      expected,
    )
  }
  await fc.assert(
    fc.property(
      graphemeArbitrary.map((elements) => elements.slice(0, 150).join('')),
      assertSegmentation,
    ),
    { ...fuzzOptions, numRuns: 50 },
  )
})
