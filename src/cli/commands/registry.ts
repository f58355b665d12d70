// The registry of slash commands, in /help order.

import type { App } from '../app.ts'
import { allowCommand, autoCommand, readOnlyCommand } from './approvals.ts'
import { diffCommand, undoCommand } from './changes.ts'
import { type AppCommand, findCommand } from './command.ts'
import { createCompletionCommand } from './completion.ts'
import { doctorCommand } from './doctor.ts'
import { forkCommand } from './fork.ts'
import { createHelpCommand } from './help.ts'
import { clearCommand, compactCommand, continueCommand, pauseCommand, retryCommand } from './history.ts'
import { initCommand } from './init.ts'
import { jsonSchemaCommand } from './json-schema.ts'
import { type ResolvedCommands, resolveCommands } from './precedence.ts'
import { logsCommand, replayCommand } from './reports.ts'
import { deleteCommand, exitCommand, newCommand, pruneCommand, resumeCommand, sessionsCommand } from './sessions.ts'
import { agentCommand, modelCommand, reloadCommand, thinkCommand, toolsCommand, trustCommand } from './settings.ts'
import { stateCommand } from './state.ts'
import { getToolFileCommands } from './tool-files.ts'
import { usageCommand } from './usage.ts'

export const builtInCommands: AppCommand[] = [
  stateCommand,
  continueCommand,
  logsCommand,
  modelCommand,
  agentCommand,
  thinkCommand,
  toolsCommand,
  autoCommand,
  readOnlyCommand,
  allowCommand,
  reloadCommand,
  usageCommand,
  newCommand,
  sessionsCommand,
  resumeCommand,
  replayCommand,
  forkCommand,
  diffCommand,
  undoCommand,
  retryCommand,
  compactCommand,
  clearCommand,
  pauseCommand,
  deleteCommand,
  pruneCommand,
  trustCommand,
  initCommand,
  doctorCommand,
  jsonSchemaCommand,
  createCompletionCommand(getAllCommands),
  createHelpCommand(getAllCommands, warnCommandConflicts),
  exitCommand,
]

const resolveAppCommands = (app: App): ResolvedCommands =>
  resolveCommands(builtInCommands, getToolFileCommands(app, app.session.toolbox), app.session.config)

export function getAllCommands(app: App): AppCommand[] {
  return resolveAppCommands(app).commands
}

/** Warns about shadowed tool file commands: all of them, or only those that match `commandName`. */
export function warnCommandConflicts(app: App, commandName?: string): void {
  for (const { shadowed, winner } of resolveAppCommands(app).conflicts) {
    if (commandName && !findCommand([shadowed], commandName)) continue
    app.session.toolbox.host.warn(
      `/${shadowed.command} is ${winner}, so the command in ${shadowed.source} is ignored. Rename it.`,
    )
  }
}
