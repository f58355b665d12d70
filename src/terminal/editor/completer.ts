// Tab completion in the line editor, and the suggestions that appear while typing.
import type { Screen } from '../screen.ts'
import { isDumbTerminal } from '../text.ts'
import { formatCompletionRows, formatRankedRows, getCommonPrefix, type TabCompletion } from './completion-list.ts'
import type { InputBuffer } from './input-buffer.ts'

const MAX_COMPLETION_ROWS = 16
const MAX_RANKED_ROWS = 8
const SUGGESTION_DELAY_MS = 80
/** Matches input that ends within the name of a slash command or within a mention. */
const SUGGESTION_TRIGGER_PATTERN = /^\/[^\s/]*$|(^|\s)@\S*$/
const MAX_TRIGGER_LENGTH = 1000
const SELECTION_STEPS: Record<string, number> = { tab: 1, down: 1, 'shift+tab': -1, up: -1 }

export type FindCompletion = (textBeforeCursor: string) => Promise<TabCompletion>

/** Appends a space to a candidate, unless it is a directory that can be completed further. */
const withSeparator = (candidate = ''): string => (candidate.endsWith('/') ? candidate : `${candidate} `)

export class Completer {
  private readonly inputBuffer: InputBuffer
  private readonly screen: Screen
  private readonly findCompletion: FindCompletion
  /** The candidates of the last Tab, if it had several. */
  private completion?: TabCompletion
  /** Index of the inserted candidate of a ranked completion. */
  private selectedIndex = 0
  /** What Tab would offer for the text being typed. Unlike `completion`, it consumes no keys. */
  private suggestion?: TabCompletion
  private suggestionTimer?: NodeJS.Timeout

  constructor(inputBuffer: InputBuffer, screen: Screen, findCompletion: FindCompletion) {
    this.inputBuffer = inputBuffer
    this.screen = screen
    this.findCompletion = findCompletion
  }

  /** Moves the selection of a ranked completion. Any other key closes the list. Returns whether `name` was consumed. */
  handleKey(name: string): boolean {
    const { candidates = [], isRanked = false } = this.completion ?? {}
    const step = SELECTION_STEPS[name]
    if (!isRanked || !step) {
      this.completion = undefined
      return isRanked && name === 'escape'
    }
    const insertedLength = withSeparator(candidates[this.selectedIndex]).length
    this.selectedIndex = (this.selectedIndex + step + candidates.length) % candidates.length
    this.inputBuffer.replaceBeforeCursor(insertedLength, withSeparator(candidates[this.selectedIndex]))
    return true
  }

  async complete(): Promise<void> {
    const completion = await this.findAtCursor()
    if (!completion?.candidates.length) return
    const { candidates, prefix, isRanked } = completion
    this.close()
    this.completion = candidates.length > 1 ? completion : undefined
    this.selectedIndex = 0
    this.inputBuffer.replaceBeforeCursor(
      prefix.length,
      isRanked || candidates.length === 1 ? withSeparator(candidates[0]) : getCommonPrefix(candidates),
    )
    this.screen.redraw()
  }

  /** Call after each key. The previous suggestion stays visible until the next one is ready, to avoid flicker. */
  scheduleSuggestion(isTyping: boolean): void {
    clearTimeout(this.suggestionTimer)
    const recentText = this.inputBuffer.textBeforeCursor.slice(-MAX_TRIGGER_LENGTH)
    if (!isTyping || isDumbTerminal || !SUGGESTION_TRIGGER_PATTERN.test(recentText)) this.suggestion = undefined
    // An error is reported if the user presses Tab.
    else this.suggestionTimer = setTimeout(() => this.updateSuggestion().catch(() => {}), SUGGESTION_DELAY_MS)
  }

  close(): void {
    this.completion = undefined
    this.scheduleSuggestion(false)
  }

  /** Returns `undefined` if no list is open. */
  renderRows(columns: number): string[] | undefined {
    const completion = this.completion ?? this.suggestion
    if (!completion) return undefined
    const { candidates, isRanked } = completion
    const maxRows = Math.max(1, Math.min(isRanked ? MAX_RANKED_ROWS : MAX_COMPLETION_ROWS, this.screen.rows - 6))
    return isRanked
      ? formatRankedRows(candidates, this.completion ? this.selectedIndex : 0, columns, maxRows)
      : formatCompletionRows(completion, columns, maxRows)
  }

  /** Returns `undefined` if the input changed during the search. */
  private async findAtCursor(): Promise<TabCompletion | undefined> {
    const { textBeforeCursor } = this.inputBuffer
    const completion = await this.findCompletion(textBeforeCursor)
    return this.inputBuffer.textBeforeCursor === textBeforeCursor ? completion : undefined
  }

  private async updateSuggestion(): Promise<void> {
    const suggestion = await this.findAtCursor()
    if (!suggestion) return
    const hasNewCandidate = suggestion.candidates.some((candidate) => candidate !== suggestion.prefix)
    this.suggestion = hasNewCandidate ? suggestion : undefined
    this.screen.redraw()
  }
}
