// Compiles expressions to closures that take a scope. Malformed forms are rejected at compile time.
import { BUILTINS } from './builtins.ts'
import { runNested, type SourceLocation, WidgetError } from './limits.ts'
import { type Form, getHeadSymbol, parseParameterNames, throwSyntaxError } from './reader.ts'
import { Procedure, type Scope, toJson, type Value } from './values.ts'

export type Evaluator<Result = Value> = (scope: Scope) => Result

/** The names that one definition binds and references. They are checked after its view calls are linked. */
export class SymbolTable {
  readonly boundNames = new Set<string>()
  /** `argumentCount` is set if the reference is a function call. */
  readonly references: { name: string; location: SourceLocation; argumentCount?: number }[] = []

  bind(variableNames: string[]): string[] {
    for (const name of variableNames) this.boundNames.add(name)
    return variableNames
  }
}

/** Thrown by `emit` and `cancel`. */
export class ComponentExit {
  readonly json: string

  constructor(json: string) {
    this.json = json
  }
}

/** Wraps `evaluate` to enforce the step and depth limits, and to add `location` to its errors. */
export const withSourceLocation =
  <Result>(location: SourceLocation, evaluate: Evaluator<Result>): Evaluator<Result> =>
  (scope) =>
    runNested(evaluate, scope, location)

export const createUnknownNameError = (name: string, location?: SourceLocation): WidgetError =>
  new WidgetError(`unknown name ${name}; the builtins are ${[...BUILTINS.keys()].join(' ')}`, location)

export function compileExpression(form: Form, symbols: SymbolTable): Evaluator {
  const evaluate =
    compileControl(form, symbols, (forms) => compileBody(forms, symbols)) ?? compileValueForm(form, symbols)
  return withSourceLocation(form.location, evaluate)
}

/** Compiles a sequence of forms, which evaluates to the value of the last form. */
export function compileBody(forms: Form[], symbols: SymbolTable): Evaluator {
  const evaluators = forms.map((form) => compileExpression(form, symbols))
  if (evaluators.length === 1 && evaluators[0]) return evaluators[0]
  return (scope) => evaluators.reduce<Value>((_, evaluate) => evaluate(scope), null)
}

/** Compiles the `(name value)` pairs of `let` and `state`. The evaluator defines them in order in its scope. */
export function compileBindings(pairs: Form[], symbols: SymbolTable): Evaluator<void> {
  const bindings = pairs.map((pair) => {
    const [name, value, extraForm] = pair.items ?? []
    if (!name?.symbol || !value || extraForm) throwSyntaxError(pair, '(name value)')
    symbols.bind([name.symbol])
    return { name: name.symbol, value: compileExpression(value, symbols) }
  })
  return (scope) => {
    for (const { name, value } of bindings) scope.variables.set(name, value(scope))
  }
}

/** Compiles the control forms shared by expressions and nodes. `compileSequence` compiles a body of either kind. */
export function compileControl<Result>(
  form: Form,
  symbols: SymbolTable,
  compileSequence: (forms: Form[]) => Evaluator<Result | null>,
): Evaluator<Result | null> | undefined {
  const args = form.items?.slice(1) ?? []
  const [firstArg, ...otherArgs] = args
  switch (getHeadSymbol(form)) {
    case 'do':
      return compileSequence(args)
    case 'if': {
      if (!firstArg || otherArgs.length < 1 || otherArgs.length > 2) throwSyntaxError(form, '(if test then else?)')
      const [test, thenBranch, elseBranch] = [
        compileExpression(firstArg, symbols),
        compileSequence(otherArgs.slice(0, 1)),
        compileSequence(otherArgs.slice(1)),
      ]
      return (scope) => (test(scope) ? thenBranch(scope) : elseBranch(scope))
    }
    case 'when': {
      const [test, thenBranch] = [
        compileExpression(firstArg ?? throwSyntaxError(form, '(when test body...)'), symbols),
        compileSequence(otherArgs),
      ]
      return (scope) => (test(scope) ? thenBranch(scope) : null)
    }
    case 'cond': {
      const clauses = args.map((clause) => {
        const [test, ...forms] = clause.items ?? []
        if (!test || forms.length === 0) throwSyntaxError(clause, '(test body...) or (else body...)')
        return {
          test: test.symbol === 'else' ? () => true : compileExpression(test, symbols),
          run: compileSequence(forms),
        }
      })
      return (scope) => clauses.find(({ test }) => test(scope))?.run(scope) ?? null
    }
    case 'let': {
      const defineBindings = compileBindings(
        firstArg?.items ?? throwSyntaxError(form, '(let ((name value)...) body...)'),
        symbols,
      )
      const evaluateBody = compileSequence(otherArgs)
      return (scope) => {
        const childScope = scope.createChild()
        defineBindings(childScope)
        return evaluateBody(childScope)
      }
    }
  }
}

function compileValueForm(form: Form, symbols: SymbolTable): Evaluator {
  if (form.symbol) return compileName(form.symbol, form.location, symbols)
  const [head, ...args] = form.items ?? []
  if (!head) return () => form.literal ?? null
  const [firstArg, ...otherArgs] = args
  switch (head.symbol) {
    case 'quote': {
      const value = firstArg && otherArgs.length === 0 ? quoteForm(firstArg) : throwSyntaxError(form, '(quote form)')
      return () => value
    }
    case 'fn': {
      const parameters = symbols.bind(
        parseParameterNames(firstArg ?? throwSyntaxError(form, '(fn (names...) body...)')),
      )
      const evaluateBody = compileBody(otherArgs, symbols)
      return (scope) => new Procedure((values) => evaluateBody(scope.createChild(parameters, values)), scope)
    }
    case 'set!': {
      const name = (otherArgs.length === 1 && firstArg?.symbol) || throwSyntaxError(form, '(set! name value)')
      symbols.bind([name])
      const evaluateBody = compileBody(otherArgs, symbols)
      return (scope) => {
        const value = evaluateBody(scope)
        const ownerScope = scope.findOwner(name) ?? scope
        ownerScope.variables.set(name, value)
        return value
      }
    }
    case 'emit':
    case 'cancel': {
      if (args.length > (head.symbol === 'emit' ? 1 : 0)) throwSyntaxError(form, '(emit value) or (cancel)')
      const evaluateResult = compileBody(args, symbols)
      return (scope) => {
        throw new ComponentExit(toJson(evaluateResult(scope)))
      }
    }
    default:
      return compileCall(head, args, symbols)
  }
}

function compileName(name: string, location: SourceLocation, symbols: SymbolTable, argumentCount?: number): Evaluator {
  symbols.references.push({ name, location, argumentCount })
  const builtin = BUILTINS.get(name)
  return (scope) => {
    const value = scope.get(name)
    // A prop named `max` or `list` does not shadow the builtin in call position.
    if (builtin && (value === undefined || (argumentCount !== undefined && !(value instanceof Procedure))))
      return builtin
    if (value === undefined) throw new WidgetError(`${name} is not defined in this scope`)
    return value
  }
}

function compileCall(head: Form, args: Form[], symbols: SymbolTable): Evaluator {
  if (head.literal !== undefined) throwSyntaxError(head, 'a function; write a list as (list a b)')
  const callee = head.symbol
    ? compileName(head.symbol, head.location, symbols, args.length)
    : compileExpression(head, symbols)
  const evaluators = args.map((arg) => compileExpression(arg, symbols))
  return (scope) => {
    const procedure = callee(scope)
    if (!(procedure instanceof Procedure)) throw new WidgetError(`${head.symbol ?? 'the callee'} is not a function`)
    return procedure.call(evaluators.map((evaluate) => evaluate(scope)))
  }
}

const quoteForm = (form: Form): Value => form.items?.map(quoteForm) ?? form.symbol ?? form.literal ?? null
