import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { Writable } from 'node:stream'
import test from 'node:test'
import * as fc from 'fast-check'
import { MarkdownRenderer } from '../../src/terminal/markdown.ts'
import { Screen } from '../../src/terminal/screen.ts'
import { getDisplayWidth, stripStyles } from '../../src/terminal/text.ts'
import { EventView } from '../../src/terminal/view.ts'
import { chunkSizesArbitrary, splitIntoChunks } from '../support/arbitraries.js'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { createEmulator } from '../support/terminal.js'

fc.configureGlobal({ seed: 2027, numRuns: 100 })

test('Markdown renders styles, lists, tables and unmodified code blocks', async (t) => {
  const text =
    '# Title\n\nSome **bold** and *slanted* `code` at [site](http://x.test).\n\n- one two three four five six seven eight nine\n  1. inner\n> quote\n\n| a | 数 |\n|---|--:|\n| long cell | 1 |\n\n```js\n/* two\nlines */\n\tconst s = "<a>"\n```\n'
  const terminal = await (await createFixture(t, [text])).terminal(['hi'], { cols: 44 })
  await terminal.done
  const expected = [
    'Title',
    '',
    'Some bold and slanted code at site',
    '(http://x.test).',
    '',
    '• one two three four five six seven eight',
    '  nine',
    '  1. inner',
    '│ quote',
    '',
    'a         │ 数',
    '──────────┼───',
    'long cell │  1',
    '',
    '```js',
    '/* two',
    'lines */',
    '        const s = "<a>"',
    '```',
  ]
  assert.deepEqual(terminal.text().split('\n').slice(0, -1), expected)
  assert.match(terminal.text(), /mock · 10 in, 5 out · context 15 · \d/)
  assert.ok(terminal.cell('bold').isBold() && terminal.cell('slanted').isItalic() && terminal.cell('lines */').isDim())
  assert.deepEqual([terminal.cell('const').getFgColor(), terminal.cell('"<a>"').getFgColor()], [5, 2])
  assert.ok(terminal.raw.includes('\t'))
})

test('partial lines are rendered, and a resize duplicates no text', async (t) => {
  const words = Array.from({ length: 400 }, (_, index) => `w${index}`)
  const fixture = await createFixture(t, [{ text: `${words.join(' ')} 漢字🙂`, pieces: 20, pause: 8 }])
  const terminal = await fixture.terminal(['hi'], { cols: 60, rows: 8 })
  await terminal.waitFor('w20')
  assert.doesNotMatch(terminal.text(), /w399/)
  terminal.resize(90)
  await terminal.done
  assert.deepEqual(terminal.text().match(/w\d+/g), words)
})

test('NO_COLOR, TERM=dumb and --raw disable styling, and control sequences are escaped', async (t) => {
  const fixture = await createFixture(t, ['**a** \x1b]0;title\x07 \x9b2J'])
  for (const [flags, env, expectedPrefix] of [
    [[], { NO_COLOR: '1' }, 'a'],
    [[], { TERM: 'dumb' }, '**a**'],
    [['--raw'], {}, '**a**'],
  ]) {
    const terminal = await fixture.terminal([...flags, 'hi'], { env })
    await terminal.done
    assert.equal(terminal.text().split('\n')[0], `${expectedPrefix} ^[]0;title^G \\u009b2J`)
    if (env.NO_COLOR) assert.doesNotMatch(terminal.raw, /\x1b\[[1-9][\d;]*m/)
    if (env.TERM) assert.doesNotMatch(terminal.raw, /\x1b/)
  }
})

test('a URL wider than the terminal is not hard-wrapped', async (t) => {
  const url = `https://x.test/${'path/'.repeat(20)}end`
  const terminal = await (await createFixture(t, [`- see ${url} and more`])).terminal(['-q', 'hi'], { cols: 40 })
  await terminal.done
  assert.ok(terminal.raw.includes(url))
  assert.match(terminal.text(), /^• see\n {2}https:[\s\S]*end\n {2}and more$/)
})

test('globs, paths and formulas are rendered literally', async (t) => {
  const lines = [
    '*.ts or *.js, src/**/*.ts and lib/**/*.js',
    'a*b*c in __init__.py',
    'C:\\Users\\me\\.config\\_x',
    '$x^*$ and $y^*$ \\(\\{a\\}\\) &constructor;',
    '\\[',
    '- b^2',
    '\\]',
    '',
    '    *code* __x__',
  ]
  const terminal = await (await createFixture(t, [`${lines.join('\n')}\n\n&copy;&#27; un**believ**able \\*`])).terminal(
    ['-q', 'hi'],
  )
  await terminal.done
  assert.deepEqual(terminal.text().split('\n'), [...lines, '', '©^[ unbelievable *'])
})

test('links show their URL, and bold text can be adjacent to Chinese punctuation', async (t) => {
  const text =
    '[a *b*](<http://x.test/a b> "title") ![pic](p.png) <http://y.test> http://z.test/_a_/ [1] `` `x` ``\n**注意：**内容'
  const deeplyNestedTable = `| a |\n|---|\n| ${'*'.repeat(9000)}x${'*'.repeat(9000)} |`
  const terminal = await (await createFixture(t, [`${text}\n\n${deeplyNestedTable}`])).terminal(['-q', 'hi'], {
    cols: 120,
  })
  assert.equal(await terminal.done, 0)
  assert.deepEqual(terminal.text().split('\n').slice(0, 2), [
    'a b (http://x.test/a b) pic (p.png) http://y.test http://z.test/_a_/ [1] `x`',
    '注意：内容',
  ])
  assert.ok(terminal.cell('http://z').isUnderline() && terminal.cell('注意').isBold())
})

test('a table wider than the terminal is rendered as key-value records', async (t) => {
  const formatRow = (getCell) => `|${Array.from({ length: 12 }, (_, index) => getCell(index)).join('|')}|\n`
  const text = `${formatRow((index) => `h${index}`)}${formatRow(() => '-')}${formatRow((index) => (index ? 'value' : '`a || b`'))}- next | item`
  const terminal = await (await createFixture(t, [text])).terminal(['-q', 'hi'], { cols: 60 })
  await terminal.done
  assert.match(terminal.text(), /^h0: a \|\| b\nh1: value\n[\s\S]*\n• next \| item$/)
})

test("emphasis renders next to Korean text, and a failed tool call's line shows the error", async (t) => {
  const failingCommand = 'echo "Traceback (most recent call last):"; echo "  File x"; echo "KeyError: 7"; exit 1'
  const fixture = await createFixture(t, [
    createToolCallReply('bash', { command: failingCommand }),
    '**주의(중요)**를 그리고 이것은*"별"*이다',
  ])
  const terminal = await fixture.terminal(['-y', 'go'])
  await terminal.done
  assert.match(terminal.text(), /✗ bash .*: Exit status 1. KeyError: 7/)
  assert.match(terminal.text().replace(/(?<=\p{sc=Hangul}) /gu, ''), /주의\(중요\)를그리고이것은"별"이다/)
})

test('any chunking of a Markdown document renders the same screen', async () => {
  const renderChunks = async (chunks, cols) => {
    const emulator = createEmulator({ cols, rows: 10 })
    let output = ''
    const writeChunk = (data, _, done) => {
      output += data
      done()
    }
    const screen = new Screen(Object.assign(new Writable({ write: writeChunk }), { columns: cols, rows: 10 }))
    const view = new EventView(screen, { showsAnswer: true })
    for (const chunk of chunks) {
      view.render({ type: 'delta', kind: 'text', text: chunk })
      screen.flush()
    }
    view.clearLiveState()
    screen.close()
    await emulator.feed(output.replaceAll('\n', '\r\n'))
    return emulator.text()
  }
  const markupTokens = [
    '\n',
    '\n\n',
    '\r\n',
    '# ',
    '- ',
    '  1. ',
    '> ',
    '**',
    '*',
    '`',
    '\n```js\n',
    '\n```\n',
    '/* ',
    '| a | b |\n',
    '|---|:-:|\n',
    '[x](y)',
    '---',
    '\t',
  ]
  const words = [
    'word ',
    'several more words here ',
    '漢字かな',
    'é',
    '\x1b[2J',
    'x'.repeat(90),
    'long line of prose '.repeat(40),
    'y'.repeat(2500),
  ]
  const documents = fc
    .array(fc.constantFrom(...markupTokens, ...words), { maxLength: 25, size: 'max' })
    .map((parts) => parts.join(''))
  await fc.assert(
    fc.property(
      documents,
      chunkSizesArbitrary,
      fc.integer({ min: 20, max: 100 }),
      async (document, chunkSizes, cols) => {
        assert.equal(
          await renderChunks(
            splitIntoChunks(
              document,
              chunkSizes.map((length) => length * Math.ceil(document.length / 1000)),
            ),
            cols,
          ),
          await renderChunks([document], cols),
        )
      },
    ),
    { numRuns: 60 },
  )
})

test('wrapping preserves all text and never exceeds the column count', async () => {
  const prose = fc.array(fc.constantFrom('word ', '漢字', '👩‍👩‍👧', 'e\u0301', 'z'.repeat(70), ' '), {
    maxLength: 300,
    size: 'max',
  })
  await fc.assert(
    fc.property(prose, fc.integer({ min: 10, max: 80 }), (parts, columns) => {
      const markdown = new MarkdownRenderer('markdown', () => columns)
      const rows = stripStyles(markdown.push(parts.join('')) + markdown.end()).split('\n')
      assert.ok(rows.every((row) => getDisplayWidth(row) <= columns))
      assert.equal(rows.join('').replaceAll(' ', ''), parts.join('').replaceAll(' ', ''))
    }),
  )
})
