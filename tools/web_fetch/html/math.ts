// Converts MathML to TeX notation, because its text alone loses fractions, exponents and roots.
import { oneLine } from 'pipechat/kit'
import { type Element, getAttribute, getChildElements, getTextContent, isElement } from './dom.ts'

type Formatter = (operands: string[], element: Element) => string

/** A compound base needs braces, so that a script applies to all of it. */
const formatBase = (base = ''): string => (/^([\p{L}\d.]*|.|\(.*\))$/u.test(base) ? base : `{${base}}`)
const formatSubscript: Formatter = ([base, subscript]) => `${formatBase(base)}_{${subscript}}`
const formatSuperscript: Formatter = ([base, superscript]) => `${formatBase(base)}^{${superscript}}`
const formatBothScripts: Formatter = ([base, subscript, superscript]) =>
  `${formatBase(base)}_{${subscript}}^{${superscript}}`

function formatScriptPairs(scripts: string[]): string {
  return scripts.map((script, index) => script && `${index % 2 === 0 ? '_' : '^'}{${script}}`).join('')
}

const FORMATTERS = new Map<string, Formatter>(
  Object.entries<Formatter>({
    mfrac: ([numerator, denominator], element) =>
      Number.parseFloat(getAttribute(element, 'linethickness') ?? '') === 0
        ? `{${numerator} \\atop ${denominator}}`
        : `\\frac{${numerator}}{${denominator}}`,
    msqrt: (operands) => `\\sqrt{${joinOperands(operands)}}`,
    mroot: ([radicand, degree]) => `\\sqrt[${degree}]{${radicand}}`,
    msub: formatSubscript,
    msup: formatSuperscript,
    msubsup: formatBothScripts,
    munder: ([base, script]) => `\\underset{${script}}{${base}}`,
    mover: ([base, script]) => `\\overset{${script}}{${base}}`,
    munderover: formatBothScripts,
    mmultiscripts([base, ...scripts], element) {
      const markerIndex = getChildElements(element).findIndex(({ tagName }) => tagName === 'mprescripts')
      const prescripts = markerIndex > 0 ? scripts.splice(markerIndex - 1).slice(1) : []
      return `${prescripts.length > 0 ? '{}' : ''}${formatScriptPairs(prescripts)}${formatBase(base)}${formatScriptPairs(scripts)}`
    },
    mtable: (rows) => `\\begin{matrix}${rows.join(' \\\\ ')}\\end{matrix}`,
    mtr: (cells) => cells.join(' & '),
    mlabeledtr: (cells) => cells.join(' & '),
    mfenced: (operands, element) =>
      (getAttribute(element, 'open') ?? '(') +
      operands.join(getAttribute(element, 'separators')?.trim().charAt(0) ?? ',') +
      (getAttribute(element, 'close') ?? ')'),
    menclose: (operands, element) =>
      `\\enclose{${getAttribute(element, 'notation') ?? 'longdiv'}}{${joinOperands(operands)}}`,
    mspace: () => ' ',
    mphantom: () => '',
    semantics: ([presentation = '']) => presentation,
    maction: ([presentation = '']) => presentation,
  }),
)

/** Separates adjacent letters and digits of different tokens, so that `1` and `2` do not become `12`. */
const joinOperands = (operands: string[]): string =>
  operands
    .filter(Boolean)
    .map((operand, index, tokens) =>
      /^[\p{L}\d]{2}$/u.test(`${tokens[index - 1]?.at(-1) ?? ''}${operand[0]}`) ? ` ${operand}` : operand,
    )
    .join('')

function formatMathElement(element: Element): string {
  const operands = element.childNodes.flatMap((child) => {
    if (isElement(child)) return [formatMathElement(child)]
    // U+2061 to U+2064 are invisible operators, such as function application.
    return oneLine(getTextContent(child).replace(/[\u2061-\u2064]/g, '')) || []
  })
  return (FORMATTERS.get(element.tagName) ?? joinOperands)(operands, element)
}

export function formatMath(element: Element): string {
  const tex = formatMathElement(element)
  return tex && `$${tex}$`
}
