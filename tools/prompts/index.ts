// Saved prompts: prompts/NAME.md is the command /NAME, and prompts/GROUP/NAME.md is /GROUP:NAME.
import { join } from 'node:path'
import type { Command, CommandContext, Extension, Host, SendOptions } from 'pipechat'
import {
  commandSummary,
  isCommandName,
  messageOf,
  type PromptFile,
  promptsIn,
  readPrompt,
  type SavedPrompt,
} from 'pipechat/kit'
import { lintTemplate } from './lint.ts'
import { type Summary, SummaryCache } from './summary-cache.ts'
import { formatPromptUsage, isPatternFile, renderTemplate } from './template.ts'

/** An unreadable file or directory has `problem` instead of `prompt`. */
interface LoadedPrompt extends PromptFile {
  prompt?: SavedPrompt
  problem?: string
}

async function loadPrompt({ name, file, problem }: LoadedPrompt): Promise<LoadedPrompt> {
  if (problem) return { name, file, problem }
  if (!isCommandName(name))
    return { name, file, problem: `invalid name "${name}". Expected letters, digits, _, - or .` }
  return readPrompt(file).then(
    (prompt) => ({ name, file, prompt }),
    (error) => ({ name, file, problem: messageOf(error) }),
  )
}

/** Returns the prompts without reading them. An unreadable directory has a `problem`. */
const listPromptFiles = (host: Host): LoadedPrompt[] =>
  host.folders('prompts').flatMap((directory): LoadedPrompt[] => {
    try {
      return promptsIn(directory, host.dependOn)
    } catch (error) {
      return [{ name: 'prompts/', file: directory, problem: messageOf(error) }]
    }
  })

/** Rereads `file` on each call, so that edits take effect in the REPL without a reload. */
async function sendSavedPrompt({ name, file }: PromptFile, args: string[], context: CommandContext): Promise<void> {
  const { workspace, projectRoot, argumentText: rawText } = context
  const formatProblem = (problem: string): string => `${file}${/^lines? /.test(problem) ? ',' : ':'} ${problem}.`
  async function prepareMessage(): Promise<[message: string, settings: SendOptions]> {
    const prompt = await readPrompt(file)
    const isPattern = isPatternFile(file, name)
    const rendered = renderTemplate(prompt, isPattern, { file, projectRoot, args, rawText })
    const { message, inputMarker, variableNames } = rendered
    const syntaxWarnings = lintTemplate(prompt, { workspace, isPattern, variableNames })
    for (const warning of [...prompt.warnings, ...rendered.warnings, ...syntaxWarnings])
      context.warn(formatProblem(warning))
    return [message, { ...prompt.settings, inputMarker }]
  }
  const [message, settings] = await prepareMessage().catch((error) => {
    throw new Error(formatProblem(messageOf(error)))
  })
  await context.send(message, settings)
}

async function summarizePrompt(promptFile: PromptFile, host: Host): Promise<Summary> {
  const { name, file, prompt } = await loadPrompt(promptFile)
  return {
    description: commandSummary(host.mask(prompt?.description ?? 'Invalid saved prompt. Run /prompts for details')),
    usage: commandSummary(host.mask(prompt ? formatPromptUsage(prompt, isPatternFile(file, name)) : '[TEXT…]')),
  }
}

const createPromptCommand = ({ name, file }: PromptFile, summary: Summary): Command => ({
  ...summary,
  command: name,
  source: file,
  opens: 'named',
  yields: true,
  sends: true,
  run: (args, context) => sendSavedPrompt({ name, file }, args, context),
})

const promptsCommand: Command = {
  command: 'prompts',
  description: 'List and check the saved prompts',
  async run(_, context) {
    const rows = (await Promise.all(listPromptFiles(context).map(loadPrompt))).map(
      ({ name, file, prompt, problem = '' }) => ({
        name,
        description: commandSummary(context.mask(prompt?.description ?? '')),
        path: file,
        status: prompt ? 'ok' : 'broken',
        problems: prompt
          ? [
              ...prompt.warnings,
              ...lintTemplate(prompt, { workspace: context.workspace, isPattern: isPatternFile(file, name) }),
            ]
          : [problem],
      }),
    )
    if (context.json) return rows.map((row) => JSON.stringify(row)).join('\n')
    const lines = rows.map(({ name, description, path, status, problems }) => {
      const details = [description, path, ...problems.map((problem) => `! ${problem}`)].filter(Boolean)
      return [status === 'ok' ? name : `${name} (${status})`, ...details].join('\n  ')
    })
    return lines.join('\n') || `No saved prompts. Create one at ${join(context.paths.config, 'prompts/NAME.md')}`
  },
}

async function loadPromptCommands(host: Host): Promise<Command[]> {
  const summaries = new SummaryCache(host)
  const commands: Command[] = []
  for (const promptFile of listPromptFiles(host).filter(({ name }) => isCommandName(name))) {
    host.dependOn(promptFile.file)
    const summary = await summaries.getOrCreate(promptFile.file, () => summarizePrompt(promptFile, host))
    commands.push(createPromptCommand(promptFile, summary))
  }
  summaries.save()
  return commands
}

export default (): Extension[] => [{ commands: 'prompts', run: loadPromptCommands }, promptsCommand]
