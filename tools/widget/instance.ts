// A running component, independent of the terminal. It receives keys, ticks and props, and renders lines.
import { applyEditKey } from './editor.ts'
import { ComponentExit } from './expressions.ts'
import { matchesKey, type WidgetKey } from './keys.ts'
import { type Box, fitLineToWidth, type Line } from './layout.ts'
import { runNested, runWithStepBudget } from './limits.ts'
import type { Component } from './module.ts'
import { ComponentScope } from './nodes.ts'
import { checkStateSize, clamp, type Fields, toNumber } from './values.ts'

/** Returns the accepted keys for `prop`, such as `selected-index`, `selected_index` and `selectedIndex`. */
export const getPropAliases = (prop: string): string[] => [
  prop,
  prop.replaceAll('-', '_'),
  prop.replace(/-(\p{Ll})/gu, (_, letter) => letter.toUpperCase()),
]

// `setInterval` treats a longer period as 1 ms.
const MAX_PERIOD_MS = 2 ** 31 - 1

export class ComponentInstance {
  /** The result as JSON, once the component has finished. */
  result?: string
  readonly timers: { period: number; tick(): void }[] = []
  private readonly component: Component
  private readonly scope: ComponentScope

  constructor(component: Component, props: Fields, escapeText: (text: string) => string) {
    this.component = component
    this.scope = new ComponentScope(escapeText)
    for (const prop of component.parameters) this.scope.variables.set(prop, null)
    this.setProps(props)
    this.runUnlessFinished(() => {
      component.initializeState(this.scope)
      for (const { period, run } of component.timers) {
        this.timers.push({
          period: clamp(toNumber(period(this.scope)) || 1000, 1, MAX_PERIOD_MS),
          tick: () => this.runUnlessFinished(() => run(this.scope)),
        })
      }
    })
  }

  /** Props that are absent from `props` retain their values. */
  setProps(props: Fields): void {
    for (const prop of this.component.parameters) {
      const key = getPropAliases(prop).find((alias) => Object.hasOwn(props, alias))
      if (key) this.scope.variables.set(prop, props[key] ?? null)
    }
  }

  /** Dispatches `key` to the focused input, then to the key bindings. Returns whether it was handled. */
  handleKey(key: WidgetKey): boolean {
    if (this.handleTextInput(key)) return true
    const binding = this.component.bindings.find((candidate) => matchesKey(candidate.key, key))
    if (!binding) return false
    this.scope.variables.set('__key__', key.text ?? key.name)
    this.runUnlessFinished(() => binding.run(this.scope))
    return true
  }

  /** Dispatches a key or pasted text to the focused input only. Returns whether it was handled. */
  handleTextInput(key: WidgetKey): boolean {
    const { scope } = this
    const updatedField = this.runUnlessFinished(() => {
      // An earlier key may have moved the focus since the last render.
      this.buildView()
      const textField = scope.focusedVariable && applyEditKey(scope.getTextField(scope.focusedVariable), key)
      if (scope.focusedVariable && textField) scope.setTextField(scope.focusedVariable, textField)
      return textField
    })
    return Boolean(updatedField)
  }

  /** Each line is exactly `width` columns wide. Returns `undefined` if the view calls `emit` or `cancel`. */
  render(width: number): Line[] | undefined {
    return this.runWithLimits(() => (this.buildView()?.render(width) ?? []).map((line) => fitLineToWidth(line, width)))
  }

  private buildView(): Box | null {
    this.scope.focusedVariable = undefined
    return this.component.build(this.scope)
  }

  private runUnlessFinished<Result>(callback: () => Result): Result | undefined {
    return this.result === undefined ? this.runWithLimits(callback) : undefined
  }

  private runWithLimits<Result>(callback: () => Result): Result | undefined {
    const runAndCheckSize = () => {
      const result = callback()
      checkStateSize(this.scope)
      return result
    }
    try {
      return runWithStepBudget(() => runNested(runAndCheckSize, undefined, this.component.location))
    } catch (error) {
      if (!(error instanceof ComponentExit)) throw error
      this.result ??= error.json
    }
  }
}
