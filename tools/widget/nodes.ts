// Compiles the nodes of a view to functions that build boxes.
import { renderTextField, type TextField } from './editor.ts'
import { compileControl, compileExpression, type Evaluator, SymbolTable, withSourceLocation } from './expressions.ts'
import {
  type Box,
  checkLineCount,
  createBlankLines,
  createColumn,
  createFlexItem,
  createGrid,
  createRow,
  createSpan,
  fitLineToWidth,
  STYLE_NAMES,
  withBoxLocation,
} from './layout.ts'
import { consumeSteps, type SourceLocation, WidgetError } from './limits.ts'
import { type Form, getHeadSymbol, getKeywordName, throwSyntaxError } from './reader.ts'
import { clamp, joinTexts, Keyword, Scope, toList, toNumber, toText, type Value } from './values.ts'
import { measureText, repeatToWidth } from './width.ts'

export interface View {
  parameters: string[]
  symbols: ViewSymbolTable
  build: Evaluator<Box | null>
}

export class ViewSymbolTable extends SymbolTable {
  /** `view` is set by `linkModule`. */
  readonly calls: { name: string; location: SourceLocation; argumentCount: number; view?: View }[] = []
}

/** The root scope. It contains the props, the state variables and the input state of the running component. */
export class ComponentScope extends Scope {
  /** The variable that the focused input edits. */
  focusedVariable?: string
  readonly visible: (rawText: string) => string
  private readonly textFields = new Map<string, TextField>()

  constructor(escapeText: (rawText: string) => string) {
    super()
    this.visible = escapeText
  }

  /** If code has assigned a new value to the variable `name`, the caret moves to the end. */
  getTextField(name: string): TextField {
    const [rawText, textField] = [toText(this.get(name)), this.textFields.get(name)]
    return textField && textField.before + textField.after === rawText ? textField : { before: rawText, after: '' }
  }

  setTextField(name: string, textField: TextField): void {
    this.textFields.set(name, textField)
    this.variables.set(name, textField.before + textField.after)
  }
}

const getComponentScope = (scope: Scope): ComponentScope =>
  scope instanceof ComponentScope ? scope : getComponentScope(scope.parent as Scope)

type NodeOptions = Partial<Record<string, Value>>

const STYLE_OPTIONS = ['style', ...STYLE_NAMES]
const OPTIONS_BY_NODE = new Map(
  Object.entries({
    text: ['focus', ...STYLE_OPTIONS],
    input: ['width', 'placeholder', 'focus', ...STYLE_OPTIONS],
    bar: ['width', 'cursor', 'fill', 'empty', ...STYLE_OPTIONS],
    spacer: [],
    row: ['gap'],
    col: ['gap'],
    'flex-row': ['gap'],
    'flex-col': ['gap'],
    item: ['basis', 'grow'],
    grid: ['columns', 'gap'],
  }),
)
export const NODE_NAMES = [...OPTIONS_BY_NODE.keys(), 'each', 'use']

/** Compiles `forms` to a single box that stacks them vertically. */
export function compileNodes(forms: Form[], symbols: ViewSymbolTable): Evaluator<Box | null> {
  const buildChildren = compileChildren(forms, symbols)
  return (scope) => {
    const boxes = buildChildren(scope)
    return boxes.length > 1 ? createColumn(boxes) : (boxes[0] ?? null)
  }
}

function compileChildren(forms: Form[], symbols: ViewSymbolTable): Evaluator<Box[]> {
  const evaluators = forms.map((form) => {
    const evaluate = compileControl(form, symbols, (body) => compileNodes(body, symbols)) ?? compileNode(form, symbols)
    return { location: form.location, build: withSourceLocation(form.location, evaluate) }
  })
  return (scope) => {
    const boxes: Box[] = []
    for (const { location, build } of evaluators) {
      const box = build(scope)
      if (box) boxes.push(withBoxLocation(location, box))
    }
    return boxes
  }
}

function compileNode(form: Form, symbols: ViewSymbolTable): Evaluator<Box | null> {
  if (form.literal === null || form.items?.length === 0) return () => null
  const name = getHeadSymbol(form) ?? throwSyntaxError(form, 'a node, such as (text "words")')
  const args = form.items?.slice(1) ?? []
  if (name === 'each') return compileEach(form, args, symbols)
  if (name === 'use') {
    const viewName = args[0]?.symbol ?? args[0]?.literal
    if (typeof viewName !== 'string') throwSyntaxError(form, '(use view arguments...)')
    return compileViewCall(viewName, form.location, args.slice(1), symbols)
  }
  if (!OPTIONS_BY_NODE.has(name)) return compileViewCall(name, form.location, args, symbols)

  const { positionalArgs, options } = splitArguments(name, args, symbols)
  if (name === 'input') {
    const variable =
      (positionalArgs.length === 1 && positionalArgs[0]?.symbol) ||
      throwSyntaxError(form, '(input variable options...)')
    symbols.references.push({ name: variable, location: form.location })
    return (scope) => createInputBox(variable, options(scope), scope)
  }
  if (name === 'text' || name === 'bar' || name === 'spacer') {
    if (name === 'text' && positionalArgs.length === 0 && args.length > 0) {
      throwSyntaxError(form, 'the content before the options: (text content :style)')
    }
    if (name !== 'text' && positionalArgs.length > 1) throwSyntaxError(form, `(${name} number options...)`)
    const evaluators = positionalArgs.map((positionalArg) => compileExpression(positionalArg, symbols))
    return (scope) => {
      const values = evaluators.map((evaluate) => evaluate(scope))
      return { text: createTextBox, bar: createBarBox, spacer: createSpacerBox }[name](values, options(scope), scope)
    }
  }
  const buildChildren = compileChildren(positionalArgs, symbols)
  return (scope) => createContainerBox(name, buildChildren(scope), options(scope))
}

function splitArguments(
  node: string,
  args: Form[],
  symbols: SymbolTable,
): { positionalArgs: Form[]; options: Evaluator<NodeOptions> } {
  const supportedOptions = OPTIONS_BY_NODE.get(node) ?? []
  const positionalArgs: Form[] = []
  const evaluators = new Map<string, Evaluator>()
  const remainingArgs = args.toReversed()
  for (let arg = remainingArgs.pop(); arg; arg = remainingArgs.pop()) {
    const option = getKeywordName(arg)
    const nextArg = remainingArgs.at(-1)
    if (!option) {
      positionalArgs.push(arg)
    } else if (!supportedOptions.includes(option)) {
      throw new WidgetError(
        `unknown option :${option} for ${node}; supported options: ${formatKeywords(supportedOptions) || 'none'}`,
        arg.location,
      )
    } else if (
      STYLE_NAMES.includes(option) &&
      (!nextArg || getKeywordName(nextArg) || typeof nextArg.literal === 'string')
    ) {
      evaluators.set(option, () => true)
    } else {
      evaluators.set(
        option,
        compileExpression(remainingArgs.pop() ?? throwSyntaxError(arg, `a value after :${option}`), symbols),
      )
    }
  }
  return {
    positionalArgs,
    options: (scope) => Object.fromEntries([...evaluators].map(([option, evaluate]) => [option, evaluate(scope)])),
  }
}

function compileEach(form: Form, [variable, list, ...body]: Form[], symbols: ViewSymbolTable): Evaluator<Box> {
  if (!variable?.symbol || !list || body.length === 0) throwSyntaxError(form, '(each name list nodes...)')
  const boundNames = symbols.bind([variable.symbol, '__index__'])
  const [evaluateItems, buildChildren] = [compileExpression(list, symbols), compileChildren(body, symbols)]
  return (scope) =>
    createColumn(
      toList(evaluateItems(scope)).flatMap((value, index) =>
        buildChildren(scope.createChild(boundNames, [value, index])),
      ),
    )
}

function compileViewCall(
  name: string,
  location: SourceLocation,
  args: Form[],
  symbols: ViewSymbolTable,
): Evaluator<Box | null> {
  const call: ViewSymbolTable['calls'][number] = { name, location, argumentCount: args.length }
  symbols.calls.push(call)
  const evaluators = args.map((arg) => compileExpression(arg, symbols))
  return (scope) => {
    const { parameters, build } = call.view as View
    const values = evaluators.map((evaluate) => evaluate(scope))
    return build(scope.createChild(parameters, values))
  }
}

const formatKeywords = (keywordNames: string[]): string => keywordNames.map((name) => `:${name}`).join(' ')

/** Converts `value` to a column or line count. The maximum exceeds any screen size and `LIMITS.lines`. */
const toCellCount = (value: Value | undefined, fallback: number, minimum = 0): number =>
  clamp(Math.floor(toNumber(value ?? fallback)), minimum, 10_000)

function resolveStyle(options: NodeOptions): string | undefined {
  const selectedStyle = STYLE_NAMES.findLast((style) => options[style]) ?? options.style
  if (!selectedStyle) return undefined
  const style = selectedStyle instanceof Keyword ? selectedStyle.name : toText(selectedStyle)
  if (!STYLE_NAMES.includes(style))
    throw new WidgetError(`unknown style ${style}; the styles are ${formatKeywords(STYLE_NAMES)}`)
  return style
}

/** Replaces tabs and newlines with spaces, and escapes control characters. */
function toPrintableText(rawText: string, scope: Scope): string {
  consumeSteps(rawText.length / 16)
  return getComponentScope(scope).visible(rawText.replace(/[\t\n]/g, ' '))
}

function createContainerBox(name: string, children: Box[], { gap, basis, grow, columns }: NodeOptions): Box {
  if (name === 'item') return createFlexItem(children, toCellCount(basis, 0), clamp(toNumber(grow), 0, 10_000))
  if (name === 'grid') return createGrid(children, toCellCount(columns, 2, 1), toCellCount(gap, 2))
  return (name.endsWith('row') ? createRow : createColumn)(children, toCellCount(gap, 0))
}

const createSpacerBox = ([count]: Value[]): Box => ({ render: () => createBlankLines(toCellCount(count, 1, 1)) })

function createTextBox(values: Value[], options: NodeOptions, scope: Scope): Box {
  // A computed argument may also be a style, as in (text label (if on :bold :dim)).
  const isStyle = (value: Value) => value instanceof Keyword && STYLE_NAMES.includes(value.name)
  const style = resolveStyle({ style: values.findLast(isStyle), ...options })
  const textValues = values.filter((value) => !isStyle(value))
  const lines = joinTexts(textValues, '').split(/\r?\n/)
  checkLineCount(lines.length)
  consumeSteps(lines.length)
  const printableLines = lines.map((line) => toPrintableText(line, scope))
  return {
    render: (width) =>
      printableLines.map((line) => ({ spans: [createSpan(line, width, style)], focus: Boolean(options.focus) })),
  }
}

function createBarBox([value]: Value[], options: NodeOptions, scope: Scope): Box {
  const [width, style] = [toCellCount(options.width, 20, 1), resolveStyle(options)]
  const getOptionText = (option: string, fallback: string) =>
    toPrintableText(toText(options[option] ?? fallback), scope)
  const cursor = createSpan(getOptionText('cursor', '●'), width, style)
  const trackWidth = width - cursor.width
  const filledWidth = Math.round(clamp(toNumber(value), 0, 1) * trackWidth)
  const spans = [
    createSpan(repeatToWidth(getOptionText('fill', '━'), filledWidth), width, style),
    cursor,
    createSpan(repeatToWidth(getOptionText('empty', '─'), trackWidth - filledWidth), width, 'muted'),
  ]
  return { render: () => [{ spans }] }
}

function createInputBox(variable: string, options: NodeOptions, scope: Scope): Box {
  const componentScope = getComponentScope(scope)
  if (scope.findOwner(variable) !== componentScope)
    throw new WidgetError(`input expects a state variable, got ${variable}`)
  const hasFocus =
    componentScope.focusedVariable === undefined && (options.focus === undefined || Boolean(options.focus))
  if (hasFocus) componentScope.focusedVariable = variable
  const textField = componentScope.getTextField(variable)
  const [before, after] = [toPrintableText(textField.before, scope), toPrintableText(textField.after, scope)]
  const placeholder = before || after ? '' : toPrintableText(toText(options.placeholder), scope)
  const style = placeholder ? 'muted' : resolveStyle(options)
  return {
    render(availableColumns) {
      const fullText = before + after + placeholder
      const width = Math.min(availableColumns, toCellCount(options.width, measureText(fullText) + 1, 1))
      const spans = hasFocus
        ? renderTextField({ before, after: after + placeholder }, width, style)
        : [createSpan(fullText, width, style)]
      return [fitLineToWidth({ spans, focus: hasFocus }, width)]
    },
  }
}
