// The --cmd menu on a terminal: run, edit, explain or cancel.
import { askText, selectWithInputGuard, withRedrawOnResume } from '../../terminal/prompts.ts'
import { applyStyle, escapeControlCharacters, SGR_CODES } from '../../terminal/text.ts'
import type { App } from '../app.ts'
import { editText } from '../input/external-editor.ts'
import { getUserShell } from './output-formats.ts'

/** Returns the exit code of the executed command, or 0 if the user cancels. */
export async function showCommandMenu(
  app: App,
  suggestedCommand: string,
  requestExplanation: (prompt: string) => Promise<unknown>,
): Promise<number> {
  const keyboard = await app.getKeyboard()
  for (let command = suggestedCommand; ;) {
    const choice = await keyboard.use((io) => {
      const printCommand = (): unknown =>
        io.output.write(`${applyStyle(SGR_CODES.bold, escapeControlCharacters(command))}\n`)
      printCommand()
      const options = ['run', 'edit', 'explain', 'cancel'].map((value) => ({ value }))
      return selectWithInputGuard(keyboard, withRedrawOnResume(io, printCommand), 'Select an action', options)
    })
    if (choice === 'cancel') return 0
    if (choice === 'run') return keyboard.runProgram(getUserShell(), ['-c', command])
    if (choice === 'edit') {
      const fitsOneLine = escapeControlCharacters(command) === command && !command.includes('\n')
      command = fitsOneLine
        ? await keyboard.runExclusive((io) => askText(io, 'Command', command))
        : await editText(app, 'command.sh', command)
    } else if (choice === 'explain') {
      await requestExplanation(`Explain briefly what each part of this command does:\n\n${command}`)
    }
  }
}
