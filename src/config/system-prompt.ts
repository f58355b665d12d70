// Renders the system prompt from its template.
import { join } from 'node:path'
import { paths } from '../lib/files/app-paths.ts'
import { formatLocalTime } from '../lib/time.ts'
import { readPromptText } from './instructions.ts'

type Warn = (message: string) => void

export const getCurrentDate = (): string => formatLocalTime(new Date()).slice(0, 10)

/** Loads `agentPrompt` or system_prompt.md. An `{{#if TOOL…}}` section is kept if `tools` has any listed tool. */
export function loadSystemPromptTemplate(tools: string[], warn: Warn, agentPrompt?: string): string {
  const readTemplate = (directory: string): string | undefined =>
    readPromptText(join(directory, 'system_prompt.md'), warn)
  const template = agentPrompt ?? readTemplate(paths.config) ?? readTemplate(paths.packageRoot) ?? ''
  const renderConditional = (_: string, names: string, section: string): string =>
    names.split(' ').some((name) => tools.includes(name)) ? section : ''
  return template.replace(/\{\{#if ([\w -]+)\}\}(.*?)\{\{\/if\}\}/gs, renderConditional).trim()
}

/** Substitutes the `workspace`, `os` and `date` variables in the template. */
export function renderSystemPrompt(workspace: string, tools: string[], warn: Warn, agentPrompt?: string): string {
  const template = loadSystemPromptTemplate(tools, warn, agentPrompt)
  const variables: Record<string, string> = {
    workspace,
    os: process.platform === 'darwin' ? 'macOS' : 'Linux',
    date: getCurrentDate(),
  }
  return template.replace(/\{\{(workspace|os|date)\}\}/g, (_, name: string) => variables[name] ?? '')
}
