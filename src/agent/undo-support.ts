/** Whether /undo can revert what commands do in the workspace. Auto mode approves a command only if it can. */
export class UndoSupport {
  /** Root of the git repository to snapshot, or `undefined` if there is none. */
  readonly repository?: string
  #isIncomplete = false
  #hasWarned = false

  constructor(repository: string | undefined) {
    this.repository = repository
  }

  /** False from an incomplete snapshot until a complete one, or until the next turn. */
  get coversCommands(): boolean {
    return this.repository !== undefined && !this.#isIncomplete
  }

  startTurn(): void {
    this.#isIncomplete = false
  }

  /** Warns that a snapshot is incomplete, unless the previous snapshot was incomplete too. */
  reportSnapshot(unsavedReason: string | undefined, warn: (message: string) => void): void {
    if (unsavedReason && !this.#hasWarned)
      warn(`/undo cannot revert all changes made by commands in this workspace: ${unsavedReason}.`)
    this.#isIncomplete = this.#hasWarned = unsavedReason !== undefined
  }
}
