// Compiles the definitions in one source file, and links a component to the views that it calls.
import { BUILTINS } from './builtins.ts'
import {
  compileBindings,
  compileBody,
  compileExpression,
  createUnknownNameError,
  type Evaluator,
  withSourceLocation,
} from './expressions.ts'
import { isKeyName, NAMED_KEYS } from './keys.ts'
import { LIMITS, type SourceLocation, WidgetError } from './limits.ts'
import { compileNodes, NODE_NAMES, type View, ViewSymbolTable } from './nodes.ts'
import {
  type Form,
  getHeadSymbol,
  getKeywordName,
  parseParameterNames,
  parseSource,
  throwSyntaxError,
} from './reader.ts'

/** The `parameters` of a component are its props. */
export interface Component extends View {
  name: string
  location: SourceLocation
  initializeState: Evaluator<void>
  bindings: { key: string; run: Evaluator }[]
  timers: { period: Evaluator; run: Evaluator }[]
}

export interface Module {
  components: Component[]
  views: Map<string, View>
}

export function compileModule(source: string, file: string): Module {
  const module: Module = { components: [], views: new Map() }
  for (const form of parseSource(source, file)) {
    const kind = getHeadSymbol(form)
    if (kind !== 'defcomponent' && kind !== 'defview') continue
    const [, name, parameterList, ...body] = form.items ?? []
    if (!name?.symbol || !parameterList) throwSyntaxError(form, `(${kind} name (parameters...) ...)`)
    const symbols = new ViewSymbolTable()
    const parameters = symbols.bind(parseParameterNames(parameterList))
    if (kind === 'defview') module.views.set(name.symbol, { parameters, symbols, build: compileNodes(body, symbols) })
    else
      module.components.push({
        name: name.symbol,
        location: form.location,
        parameters,
        symbols,
        ...compileClauses(body, symbols),
      })
  }
  if (module.components.length + module.views.size === 0) {
    throw new WidgetError('expected at least one (defcomponent ...) or (defview ...)', { file, line: 1, column: 1 })
  }
  return module
}

function compileClauses(
  clauses: Form[],
  symbols: ViewSymbolTable,
): Pick<Component, 'initializeState' | 'build' | 'bindings' | 'timers'> {
  const getClauseBodies = (kind: string) =>
    clauses.filter((clause) => getHeadSymbol(clause) === kind).flatMap((clause) => clause.items?.slice(1) ?? [])
  const bindings: Component['bindings'] = []
  const timers: Component['timers'] = []
  for (const clause of clauses) {
    const kind = getHeadSymbol(clause)
    const [, firstArg, ...body] = clause.items ?? []
    if (kind === 'bind' && firstArg) {
      symbols.bind(['__key__'])
      bindings.push({
        key: parseKeyName(firstArg),
        run: withSourceLocation(clause.location, compileBody(body, symbols)),
      })
    } else if (kind === 'every' && firstArg) {
      if (timers.length === LIMITS.timers) throw new WidgetError(`more than ${LIMITS.timers} timers`, clause.location)
      timers.push({
        period: compileExpression(firstArg, symbols),
        run: withSourceLocation(clause.location, compileBody(body, symbols)),
      })
    } else if (kind !== 'state' && kind !== 'view') {
      throwSyntaxError(clause, '(state ...), (view ...), (bind key ...) or (every ms ...)')
    }
  }
  return {
    initializeState: compileBindings(getClauseBodies('state'), symbols),
    build: compileNodes(getClauseBodies('view'), symbols),
    bindings,
    timers,
  }
}

function parseKeyName(form: Form): string {
  const key = (getKeywordName(form) ?? form.symbol ?? String(form.literal)).toLowerCase()
  if (!isKeyName(key)) throwSyntaxError(form, `a key: one character, ctrl+x, alt+x or one of ${NAMED_KEYS.join(' ')}`)
  return key === ' ' ? 'space' : key
}

/**
 * Resolves the view calls in `module` and checks its names. Local views take precedence, then those of later modules.
 */
export function linkModule(module: Module, otherModules: Module[]): void {
  const findDefiningModule = (name: string, callerModule: Module) =>
    [...otherModules, callerModule].findLast(({ views }) => views.has(name))

  function resolveReachableViews(rootView: View): View[] {
    const modulesByView = new Map([[rootView, module]])
    for (const [{ symbols }, callerModule] of modulesByView) {
      for (const call of symbols.calls) {
        const definingModule = findDefiningModule(call.name, callerModule)
        call.view = definingModule?.views.get(call.name)
        if (!definingModule || !call.view) {
          throw new WidgetError(
            `unknown node or view ${call.name}; the nodes are ${NODE_NAMES.join(' ')}`,
            call.location,
          )
        }
        const { parameters } = call.view
        if (call.argumentCount > parameters.length) {
          throw new WidgetError(`too many arguments for (${[call.name, ...parameters].join(' ')})`, call.location)
        }
        modulesByView.set(call.view, definingModule)
      }
    }
    return [...modulesByView.keys()]
  }

  for (const view of module.views.values()) resolveReachableViews(view)
  for (const component of module.components) checkNames(resolveReachableViews(component))
}

/** Views are dynamically scoped, so a name is valid if any of `definitions` binds it. */
function checkNames(definitions: View[]): void {
  const boundNames = new Set(definitions.flatMap(({ symbols }) => [...symbols.boundNames]))
  for (const { name, location, argumentCount } of definitions.flatMap(({ symbols }) => symbols.references)) {
    if (boundNames.has(name)) continue
    const builtin = BUILTINS.get(name)
    if (!builtin) throw createUnknownNameError(name, location)
    if (argumentCount !== undefined) builtin.checkArgumentCount(argumentCount, location)
  }
}
