import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import test from 'node:test'
import * as fc from 'fast-check'
import { createFixture } from '../support/fixture.js'

/** Attaches each of `pages` with `-f`, and returns the text that the model receives for it. */
async function convertPages(t, pages, contentType = 'text/html') {
  const server = createServer((request, response) =>
    response.writeHead(200, { 'content-type': contentType }).end(pages[request.url.slice(1)]),
  )
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  const fixture = await createFixture(t, ['ok'])
  const urlArgs = pages.flatMap((_, index) => ['-f', `http://127.0.0.1:${server.address().port}/${index}`])
  const { code, stderr } = await fixture.run([...urlArgs, 'go'])
  assert.equal(code, 0, stderr)
  const { content } = fixture.requests[0].body.messages.at(-1)
  return Array.from(content.matchAll(/<file name=".*?">\n(.*?)\n<\/file>/gs), ([, text]) => text)
}

async function assertConversions(t, cases) {
  const results = await convertPages(
    t,
    cases.map(([html]) => html),
  )
  assert.deepEqual(
    results,
    cases.map(([, expected]) => expected),
  )
}

const fence = (code) => `\`\`\`\n${code}\n\`\`\``

test('line breaks and preformatted whitespace are preserved', (t) =>
  assertConversions(t, [
    ['<pre>cd app<br>make all</pre>', fence('cd app\nmake all')],
    ['<pre><code>cd app<br><br>  make <b>all</b></code></pre>', fence('cd app\n\n  make all')],
    ['<pre><code><div>a</div><div><br></div><div>b\n</div><div>c</div></code></pre>', fence('a\n\nb\nc')],
    ['<pre><code>a</code>\n<code>b</code> c</pre>', fence('a\nb c')],
    ['<style>.line{display:block}</style><pre><span class=line>a</span><span class=line>b</span></pre>', fence('a\nb')],
    ['<pre>```\nx</pre>', '````\n```\nx\n````'],
    ['<code>a<br>b`</code>', '`` a\nb` ``'],
    ['<textarea>a\n  b</textarea>', fence('a\n  b')],
    ['<div style="white-space: pre-wrap">a\n  b</div>', 'a\n  b'],
    ['<div style="white-space:pre-line">a   b\n  c</div>', 'a b\nc'],
    ['<h2>a<br>b</h2><p>c <br> d', '## a\nb\n\nc\nd'],
    ['<table><tr><td>1<br>2<td><p>3<p>4</table>', '| 1<br>2 | 3<br>4 |'],
    ['<blockquote><p>a<p>b</blockquote>', '> a\n> \n> b'],
    ['<dl><dt>1<dd>2</dl><details><summary>3</summary>4</details>', '1\n2\n\n3\n4'],
    ['<div style="display:flex"><span>1</span><span>2</span></div><button>3</button><button>4</button>', '1 2\n3 4'],
    ['<style>.card .row{display:block}</style><p class=card><span class=row>1</span>2', '1 2'],
    ['<b>a </b>b<wbr>c&shy;d 1&nbsp;000', '**a** bcd 1\u00a0000'],
  ]))

test('hidden content is omitted, and content that a reader can reveal is retained', (t) =>
  assertConversions(t, [
    ['<span hidden>99</span>10', '10'],
    ['<span style="color:red; DISPLAY: None !important">99</span>10', '10'],
    ['1<span style="visibility:hidden">9<u style="visibility:visible">2</u></span>', '1 2'],
    ['<span style="font-size:0">99</span>10', '10'],
    ['<style>.a, span#b { display: none }</style><u class="x a">9</u><span id=b>9</span>10', '10'],
    ['<style>@media print { .a { display: none } }</style><p class=a>1', '1'],
    ['<style>.a{display:none} @media (min-width:9px){.md\\:b{display:block}}</style><p class="a md:b">1', '1'],
    ['<style>.tab{display:none} .open .tab{display:block}</style><p class=tab>1', '1'],
    ['<dialog>9</dialog><template>9</template><video>9</video><input type=hidden value=9>1', '1'],
    ['<div role=tabpanel hidden>1</div><div hidden=until-found>2</div><div hidden id="S:0">3</div>', '1\n2\n3'],
    ['<body style="display:none"><p><template shadowrootmode=open>1</template>', '1'],
    [
      '<table><tr><th>a<th hidden>b<th>c<tr hidden><td>9<tr><td>1<td hidden>9<td>2</table>',
      '| a | c |\n| --- | --- |\n| 1 | 2 |',
    ],
  ]))

test('formulas, list numbers, controls and drawn text are preserved', (t) => {
  const fraction = '<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>'
  return assertConversions(t, [
    [fraction, '$\\frac{1}{2}$'],
    [`<span><span>${fraction}</span><span aria-hidden=true>21</span></span>`, '$\\frac{1}{2}$'],
    [`<span><span hidden>${fraction}</span><img aria-hidden=true alt="1/2"></span>`, '1/2'],
    [
      '<math><semantics><mrow><msup><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow><mn>2</mn></msup><mroot><mi>x</mi><mn>3</mn></mroot></mrow><annotation>9</annotation></semantics></math>',
      '${a+1}^{2}\\sqrt[3]{x}$',
    ],
    [
      '<math><mtable><mtr><mtd><mn>1</mn></mtd><mtd><mn>2</mn><mn>3</mn></mtd></mtr></mtable></math>',
      '$\\begin{matrix}1 & 2 3\\end{matrix}$',
    ],
    ['<script type="math/tex">x^2</script>', '$x^2$'],
    ['<ol start=4><li>a<li hidden>x<li>b<ul><li>c</ul><li value=10>d</ol>', '4. a\n5. b\n   - c\n10. d'],
    [
      '<ol reversed><li>a<li>b</ol><ol type=i start=9><li>c</ol><ol type=A start=27><li>d</ol>',
      '2. a\n1. b\n\nix. c\n\nAA. d',
    ],
    [
      '<input type=checkbox checked>a<input value=5><select><option>S<option selected>M</select>',
      '[x] a [5] [S; M (selected)]',
    ],
    ['<svg><title>icon</title><text>1</text><text><tspan x=0>2</tspan><tspan x=0>3</tspan></text></svg>', '1\n2\n3'],
    ['<q>a</q> <ruby>猫<rp>(</rp><rt>ねこ</rt><rp>)</rp></ruby>', '“a” 猫(ねこ)'],
    ['<span style="text-decoration:line-through">5</span> 4<span style="vertical-align:super">2</span>', '~~5~~ 4^{2}'],
    ['<table><caption>a</caption><tr><td rowspan=0>1<td>2<tr><td>3</table>', 'a\n\n| 1 | 2 |\n| 1 | 3 |'],
  ])
})

test('an empty XHTML element does not contain the rest of the page', async (t) => {
  const page = '<html><head><script src="a.js"/></head><body>a<br/>b</body></html>'
  assert.deepEqual(await convertPages(t, [page], 'application/xhtml+xml'), ['a\nb'])
})

test('every visible word appears once and in order, and no hidden word does', async (t) => {
  const wrappers = [
    ...'span b code sup pre div blockquote section h4 q del'.split(' ').map((tag) => [`<${tag}>`, `</${tag}>`]),
    ['<ol><li>', '</li></ol>'],
    ['<table><tr><td>', '</td></tr></table>'],
    ['<span hidden>', '</span>', 'hidden'],
    ['<div style="display:none">', '</div>', 'hidden'],
  ]
  const { tree } = fc.letrec((tie) => ({
    tree: fc.tuple(
      fc.constantFrom(...wrappers),
      fc.array(fc.oneof({ maxDepth: 4 }, fc.constant(null), tie('tree')), { maxLength: 4 }),
    ),
  }))
  let wordCount = 0
  function generateHtml(node, visibleWords) {
    if (node) {
      const [[openingTag, closingTag, isHidden], children] = node
      return (
        openingTag + children.map((child) => generateHtml(child, isHidden ? [] : visibleWords)).join('') + closingTag
      )
    }
    const words = [`w${wordCount++}`, `w${wordCount++}`]
    visibleWords.push(...words)
    return words.join('<br>')
  }
  const cases = (await fc.sample(tree, { seed: 1, numRuns: 60 })).map((node) => {
    const visibleWords = []
    return [generateHtml(null, visibleWords) + generateHtml(node, visibleWords), visibleWords]
  })
  const results = await convertPages(
    t,
    cases.map(([html]) => html),
  )
  for (const [index, [html, visibleWords]] of cases.entries()) {
    assert.deepEqual(results[index].match(/w\d+/g), visibleWords, html)
    const joinedPairs = visibleWords.filter(
      (word, wordIndex) =>
        wordIndex % 2 === 0 && !RegExp(`${word}(\\n|<br>)[> ]*${visibleWords[wordIndex + 1]}`).test(results[index]),
    )
    assert.deepEqual(joinedPairs, [], html)
  }
})

test('generated text is included, and text that a style may hide or move never joins a number', (t) =>
  assertConversions(t, [
    [
      String.raw`<style>.a::before{content:"\2212 " 'US$'}.a:after{content:" per " attr(title)}</style><p class=a title=kg>5`,
      '−US$5 per kg',
    ],
    [String.raw`<style>.a:before{content:"\f101"}.a:after{content:url("a.png")}</style><p class=a>5`, '5'],
    ['<style>.a:before{content:attr(title)}</style><pre><span class=a title=1>ls</span></pre>', fence('ls')],
    ['<style>.a{display:none}.a:after{display:block}</style><span class=a>99</span>10', '10'],
    ['<style>p .a{display:none}</style><p><span class=a>99</span>10', '99 10'],
    ['<style>p .a{display:block}</style><span class=a hidden>99</span>10', '10'],
    ['<span style="position:absolute">99</span>10', '99 10'],
    ['<style>.a{text-decoration-line:line-through}</style><span class=a>99</span>10', '~~99~~10'],
  ]))
