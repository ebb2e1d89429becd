cictm_files_of(CICTMRegistration)

slicerMacroBuildScriptedModule(
  NAME CICTMRegistration
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS)
