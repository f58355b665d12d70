// The built-in functions of the widget language.
import { checkAllocation, LIMITS, type SourceLocation, WidgetError } from './limits.ts'
import {
  clamp,
  isEqual,
  isFields,
  joinTexts,
  Keyword,
  Procedure,
  toList,
  toNumber,
  toText,
  type Value,
} from './values.ts'
import { iterateGraphemes, measureText, repeatToWidth } from './width.ts'

type BuiltinFunction = (...args: Value[]) => Value

const toInteger = (value: Value): number => Math.trunc(toNumber(value))

const createNumericBuiltin =
  (compute: (...numbers: number[]) => number | boolean): BuiltinFunction =>
  (...args) => {
    const result = compute(...args.map(toNumber))
    if (typeof result === 'number' && !Number.isFinite(result))
      throw new WidgetError(`numeric overflow: expected a finite result, got ${result}`)
    return result
  }

const sumNumbers = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0)

function copyList(list: Value, appendedItems: Value[] = []): Value[] {
  checkAllocation(toList(list).length + appendedItems.length)
  return [...toList(list), ...appendedItems]
}

function repeatText(text: Value, count: Value): string {
  const [unitText, repeatCount] = [toText(text), Math.max(0, toInteger(count))]
  checkAllocation(unitText.length * repeatCount)
  return unitText.repeat(repeatCount)
}

const createPadding = (text: Value, width: Value, pattern: Value): string =>
  repeatToWidth(toText(pattern ?? ' '), toInteger(width) - measureText(toText(text)))

/** Creates a builtin that reorders a copy of a list. The copy is unchanged if either index is out of range. */
const createReorderBuiltin =
  (reorderItems: (items: Value[], sourceIndex: number, targetIndex: number) => void): BuiltinFunction =>
  (list, sourceIndex, targetIndex) => {
    const items = copyList(list)
    if (toInteger(sourceIndex) in items && toInteger(targetIndex) in items)
      reorderItems(items, toInteger(sourceIndex), toInteger(targetIndex))
    return items
  }

function getField(object: Value, key: Value): Value {
  const name = key instanceof Keyword ? key.name : toText(key)
  return isFields(object) && Object.hasOwn(object, name) ? (object[name] ?? null) : null
}

// Each key is the signature displayed in errors, and defines the arity: `x?` is optional and `x...` is variadic.
const BUILTIN_FUNCTIONS: Record<string, BuiltinFunction> = {
  '+ n...': createNumericBuiltin((...numbers) => sumNumbers(numbers)),
  '- n n...': createNumericBuiltin((firstOperand, ...otherOperands) =>
    otherOperands.length === 0 ? -firstOperand : firstOperand - sumNumbers(otherOperands),
  ),
  '* n...': createNumericBuiltin((...numbers) => numbers.reduce((product, number) => product * number, 1)),
  '/ a b': createNumericBuiltin((a, b) => (b === 0 ? 0 : a / b)),
  'mod a b': createNumericBuiltin((a, b) => (b === 0 ? 0 : a % b)),
  'abs n': createNumericBuiltin(Math.abs),
  'round n': createNumericBuiltin(Math.round),
  'floor n': createNumericBuiltin(Math.floor),
  'ceil n': createNumericBuiltin(Math.ceil),
  'min n n...': createNumericBuiltin(Math.min),
  'max n n...': createNumericBuiltin(Math.max),
  'clamp n low high': createNumericBuiltin(clamp),
  'ratio n low high': createNumericBuiltin((n, low, high) => (low === high ? 1 : (n - low) / (high - low))),

  '< a b': createNumericBuiltin((a, b) => a < b),
  '> a b': createNumericBuiltin((a, b) => a > b),
  '<= a b': createNumericBuiltin((a, b) => a <= b),
  '>= a b': createNumericBuiltin((a, b) => a >= b),
  '= a b': isEqual,
  'not x': (x) => !x,
  'and x...': (...values) => values.every(Boolean),
  'or x...': (...values) => values.find(Boolean) ?? false,

  'str x...': (...values) => joinTexts(values, ''),
  'join separator list': (separator, list) => joinTexts(toList(list), toText(separator)),
  'repeat text count': repeatText,
  'pad text width fill?': (text, width, pattern) => joinTexts([createPadding(text, width, pattern), text], ''),
  'pad-end text width fill?': (text, width, pattern) => joinTexts([text, createPadding(text, width, pattern)], ''),

  'len list': (list) => (typeof list === 'string' ? [...iterateGraphemes(list)] : toList(list)).length,
  'nth list index': (list, index) => toList(list)[toNumber(index)] ?? null,
  'list x...': (...values) => values,
  'append list x...': (list, ...appendedItems) => copyList(list, appendedItems),
  'slice list start end?': (list, start, end = null) =>
    copyList(toList(list).slice(toInteger(start), end === null ? undefined : toInteger(end))),
  'swap list i j': createReorderBuiltin((items, i, j) => items.splice(i, 1, ...items.splice(j, 1, items[i] ?? null))),
  'splice-move list from to': createReorderBuiltin((items, sourceIndex, targetIndex) =>
    items.splice(targetIndex, 0, ...items.splice(sourceIndex, 1)),
  ),

  'field object key': getField,
}

class Builtin extends Procedure {
  private readonly usage: string
  private readonly minArgumentCount: number
  private readonly maxArgumentCount: number

  constructor(usage: string, implementation: BuiltinFunction) {
    super((args) => {
      this.checkArgumentCount(args.length)
      return implementation(...args)
    })
    this.usage = usage
    const parameters = usage.split(' ').slice(1)
    this.minArgumentCount = parameters.filter((parameter) => !/[?.]$/.test(parameter)).length
    this.maxArgumentCount = usage.endsWith('...') ? LIMITS.arguments : parameters.length
  }

  checkArgumentCount(argumentCount: number, location?: SourceLocation): void {
    if (argumentCount >= this.minArgumentCount && argumentCount <= this.maxArgumentCount) return
    throw new WidgetError(
      `expected (${this.usage}), but found ${argumentCount} argument${argumentCount === 1 ? '' : 's'}`,
      location,
    )
  }
}

export const BUILTINS = new Map(
  Object.entries(BUILTIN_FUNCTIONS).map(([usage, implementation]) => [
    usage.replace(/ .*/, ''),
    new Builtin(usage, implementation),
  ]),
)
